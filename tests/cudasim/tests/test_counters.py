"""What `cudasim.profile` reports."""

from dataclasses import asdict

import pytest

import cudasim

if not cudasim.is_installed():
    pytest.skip("the simulator is not installed", allow_module_level=True)

import cupy as cp
import numpy as np

from cudasim.tests.launch import (
    CAPABILITY,
    kernel,
    needs,
    run,
)


def test_counters_show_strided_access_and_bank_conflicts():
    x = cp.zeros(32 * 32, "f")
    body = "__shared__ volatile float s[1024]; s[threadIdx.x * step] = x[threadIdx.x * step];"
    copy = kernel("float* x, int step", body)
    for step, coalescing, conflicts in [(1, 1.0, 0), (32, 0.125, 31)]:
        with cudasim.profile() as counts:
            run(copy, 1, 32, x, np.int32(step))
        assert (counts.kernels["k"].coalescing, counts.kernels["k"].bank_conflicts) == (
            coalescing,
            conflicts,
        )
        assert (counts.launches, counts.host_syncs) == (1, 1)


def profiled(*functions):
    x = cp.zeros(64, "f")
    with cudasim.profile() as counts:
        for function in functions:
            run(function, 1, 1, x)
    return counts.kernels


def test_instances_of_a_template_are_counted_together():
    source = """template <int N> __global__ void reverse(volatile float* x) {
        float v[N];
        for (int i = 0; i < N; ++i) v[i] = x[i];
        for (int i = 0; i < N; ++i) x[i] = v[N - 1 - i];
    }"""
    names = ["reverse<1>", "reverse<40>", "reverse<8>"]
    module = cp.RawModule(code=source, name_expressions=names)
    instances = [module.get_function(name) for name in names]
    alone = [asdict(profiled(instance)["reverse"]) for instance in instances]
    assert alone[0]["registers"] < alone[1]["registers"] > alone[2]["registers"]
    expected = {counter: sum(each[counter] for each in alone) for counter in alone[0]}
    expected["registers"] = alone[1]["registers"]
    assert profiled(*instances) == {"reverse": cudasim.KernelCounters(**expected)}


@pytest.mark.parametrize(
    ("source", "expression"),
    [
        ('extern "C" __global__ void fill_2d(float* x) {}', "fill_2d"),
        ("struct View { float* x; }; __global__ void fill_2d(View v) {}", "fill_2d"),
        ("static __global__ void fill_2d(float* x) {}", "fill_2d"),
        ("namespace { __global__ void fill_2d(float* x) {} }", "fill_2d"),
        ("namespace a { static __global__ void fill_2d(float* x) {} }", "a::fill_2d"),
        (
            "namespace a::b { struct Op; template <class> __global__ void fill_2d(float* x) {} }",
            "a::b::fill_2d<a::b::Op>",
        ),
    ],
    ids=["extern C", "struct parameter", "static", "anonymous", "static in namespace", "nested"],
)
def test_kernels_go_by_their_plain_name(source, expression):
    module = cp.RawModule(code=source, name_expressions=[expression], options=("-std=c++17",))
    assert list(profiled(module.get_function(expression))) == ["fill_2d"]


def test_traffic_is_counted_for_each_argument_with_its_width():
    wide, narrow, unused = (cp.zeros(size, "f") for size in (512, 128, 8))
    body = """const int i = blockIdx.x * 32 + threadIdx.x;
        volatile float* twice = narrow;
        wide[i] = make_float4(twice[i], twice[i], 0, 0);"""
    function = kernel("int n, float4* wide, float* narrow, float* unused", body)
    with cudasim.profile() as counts:
        run(function, 4, 32, np.int32(0), wide, narrow, unused)
    (launch,) = counts.trace
    assert (launch.name, launch.blocks, launch.block_threads) == ("k", 4, 32)
    assert sorted(launch.arrays, key=lambda array: array.argument) == [
        cudasim.ArrayTraffic(1, wide.data.ptr, 2048, 0, 2048, 2048, 16, 2048),
        cudasim.ArrayTraffic(2, narrow.data.ptr, 512, 1024, 0, 0, 4, 512),
        cudasim.ArrayTraffic(3, unused.data.ptr, 32, 0, 0, 0, 0, 0),
    ]
    totals = counts.kernels["k"]
    assert (totals.blocks, totals.global_bytes, totals.wide_bytes) == (4, 3072, 2048)


def test_arrays_are_found_through_tables_and_without_executing():
    x = cp.zeros(64, "f")
    table = cp.array([x[32:].data.ptr], np.uint64)
    function = kernel("float** table", "atomicAdd(table[0] + threadIdx.x, 1.0f);")
    with cudasim.profile() as counts:
        run(function, 1, 32, table)
    assert cudasim.ArrayTraffic(-1, x.data.ptr, 256, 0, 128, 0, 4, 256) in counts.trace[0].arrays
    assert counts.kernels["k"].float_atomics == 32
    with cudasim.profile(execute=False) as counts:
        run(function, 1, 32, table)
    assert counts.trace[0].arrays == [cudasim.ArrayTraffic(0, table.data.ptr, 8, 0, 0, 0, 0, 0)]


def test_some_blocks_run_on_an_array_of_any_size():
    mark = kernel("char* to, long long step", "to[blockIdx.x * step + step - 1] = 1;")
    with cudasim.profile(execute="some") as counts:
        huge = cp.zeros(1 << 36, "b")
        run(mark, 1 << 16, 1, huge, np.int64(1 << 20))
        with pytest.raises(cp.cuda.runtime.CUDARuntimeError, match="IllegalAddress"):
            run(mark, 1 << 16, 1, huge, np.int64((1 << 20) + 1))
    with pytest.raises(cp.cuda.memory.OutOfMemoryError):  # the limit is back
        cp.empty(1 << 32, "b")
    del huge
    cp.get_default_memory_pool().free_all_blocks()
    assert [(each.written, each.reach) for each in counts.trace[0].arrays] == [(5, 1 << 36)]


def test_copies_and_fills_that_are_no_kernels_are_counted():
    with cudasim.profile() as counts:
        cp.zeros(100, "f").data.copy_from_device_async(cp.zeros(50, "f").data, 200)
    assert (counts.memset_bytes, counts.device_to_device_bytes) == (600, 200)


@pytest.mark.parametrize(("bounds", "spilled"), [("1024, 2", True), ("128", False)])
def test_the_assembler_reports_spills(bounds, spilled):
    source = f"""extern "C" __global__ void __launch_bounds__({bounds}) k(volatile float* x) {{
        float v[64];
        _Pragma("unroll") for (int i = 0; i < 64; ++i) v[i] = x[i];
        _Pragma("unroll") for (int i = 0; i < 64; ++i) x[i] = v[63 - i];
    }}"""
    if spilled and CAPABILITY not in (80, 90):
        pytest.skip("needs 2,048 threads on an SM")
    function = cp.RawKernel(source, "k")
    assert profiled(function)["k"].spills == cudasim.spills(function)
    assert (cudasim.spills(function) > 0) == spilled


@needs(80)
def test_asynchronous_copies_count_their_conflicts_and_not_their_zero_fill():
    body = """__shared__ float4 tile[256];
        const unsigned to = __cvta_generic_to_shared(tile + threadIdx.x * step);
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2; cp.async.wait_all;"
                     :: "r"(to), "l"(x + threadIdx.x), "r"(threadIdx.x < 8 ? 16 : 0));"""
    x, function = cp.zeros(32, "f"), kernel("float4* x, int step", body)
    for step, conflicts in [(1, 0), (8, 28)]:
        with cudasim.profile() as counts:
            run(function, 1, 32, x, np.int32(step))
        totals = counts.kernels["k"]
        assert (totals.global_bytes, totals.bank_conflicts) == (128, conflicts)
