"""What `cudasim.profile` reports."""

from dataclasses import asdict

import pytest

import cudasim

if not cudasim.is_installed():
    pytest.skip("the simulator is not installed", allow_module_level=True)

import cupy as cp
import numpy as np

from cudasim.tests.launch import (
    kernel,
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
