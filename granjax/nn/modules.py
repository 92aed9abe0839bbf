"""Support for arbitrary Linen modules: pytree conversion, training mode and layer roles."""

import dataclasses
import inspect
from collections.abc import Callable
from typing import Any, Literal

import flax.linen as nn
import jax
import numpy as np

from granjax.pooling.hierarchy import Hierarchy

# An "inner" layer has trainable layers before and after it.
type LayerRole = Literal["inner", "outer"]
type LayerRoles = dict[tuple[str, ...], LayerRole]  # by the layer's path in the parameter tree


def flatten_module(module: nn.Module) -> tuple[list[Any], Any]:
    """Returns arrays, hierarchies and submodules as children, and everything else as static."""
    names = [f.name for f in dataclasses.fields(module) if f.init and f.name != "parent"]
    fields = {name: getattr(module, name) for name in names}
    children: dict[str, Any] = {
        name: ModulePytree(value) for name, value in fields.items() if isinstance(value, nn.Module)
    }
    children |= {
        name: value
        for name, value in fields.items()
        if isinstance(value, np.ndarray | jax.Array | Hierarchy)
    }
    static_fields = tuple((name, value) for name, value in fields.items() if name not in children)
    return list(children.values()), (type(module), tuple(children), static_fields)


def unflatten_module(static: Any, children: Any) -> Any:
    module_class, names, static_fields = static
    values = (child.module if isinstance(child, ModulePytree) else child for child in children)
    return module_class(**dict(static_fields), **dict(zip(names, values, strict=True)), parent=None)


@dataclasses.dataclass(frozen=True)
class ModulePytree:
    """Wraps a module as a pytree, so that equal modules share compiled code."""

    module: nn.Module


jax.tree_util.register_pytree_node(
    ModulePytree,
    lambda wrapper: flatten_module(wrapper.module),
    lambda static, children: ModulePytree(unflatten_module(static, children)),
)


def get_mode_keywords(module: nn.Module, train: bool) -> dict[str, Any]:
    """Returns the training-mode keyword arguments that `module.__call__` accepts."""
    accepted = inspect.signature(module.__call__).parameters  # type: ignore[operator]
    keywords = {"train": train, "training": train, "deterministic": not train}
    return {name: value for name, value in keywords.items() if name in accepted}


def collect_layer_roles(forward_pass: Callable[[], object]) -> LayerRoles:
    """Traces `forward_pass` and returns the `layer_roles` of every module that it calls.

    Tracing is the only way to find submodules that are created inside an `nn.compact` method.
    """
    roles: LayerRoles = {}

    def record_roles(method: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
        if context.method_name == "__call__":
            for name, role in getattr(context.module, "layer_roles", {}).items():
                roles[*context.module.path, name] = role
        return method(*args, **kwargs)

    with nn.intercept_methods(record_roles):
        jax.eval_shape(forward_pass)
    return roles
