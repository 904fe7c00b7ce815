"""The transforms of ``func`` as ways to get a Jacobian, for either library."""


def by_products(lib, product):
    def transform(function):
        def jacobian(x):
            value = function(x)
            if product == "jvp":
                units = lib.eye(x.numel(), dtype=x.dtype, device=x.device).view(-1, *x.shape)
                parts = lib.stack([lib.func.jvp(function, (x,), (u,))[1] for u in units], -1)
            else:
                units = lib.eye(value.numel(), dtype=x.dtype, device=x.device).view(
                    -1, *value.shape
                )
                parts = lib.stack([lib.func.vjp(function, x)[1](u)[0] for u in units])
            return parts.reshape(*value.shape, *x.shape)

        return jacobian

    return transform


def by_gradients(lib):
    def transform(function):
        def jacobian(x):
            value = function(x)
            element = lib.func.grad(lambda x, index: function(x).reshape(-1)[index])
            rows = [element(x, index) for index in range(value.numel())]
            return lib.stack(rows).reshape(*value.shape, *x.shape)

        return jacobian

    return transform


NAMES = ["grad", "vjp", "jvp", "jacrev", "jacfwd"]


def derivative(lib, name):
    if name in ("vjp", "jvp"):
        return by_products(lib, name)
    return by_gradients(lib) if name == "grad" else getattr(lib.func, name)
