"""An ONNX graph, written as arithmetic on tensors."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import count
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from daskml_cocoa._lazy import deferred
from daskml_cocoa._typing import Array
from daskml_cocoa._version import __version__

if TYPE_CHECKING:
    import onnx
else:
    onnx = deferred("onnx")

ML, MICROSOFT = "ai.onnx.ml", "com.microsoft"
#: The first with `StringConcat` and `TreeEnsemble`, and the file format of their release.
_OPSETS, _IR_VERSION = {"": 21, ML: 5, MICROSOFT: 1}, 10
#: Protocol Buffers hold no more in one message.
_MAX_BYTES = 2**31 - 1

#: A Python number takes the type of the tensor that it meets. An array keeps its own.
Operand: TypeAlias = "Tensor | Array | float"
Shape: TypeAlias = Sequence[int | str | None]


def _operator(name: str, dtype: DTypeLike | None = None) -> Callable[["Tensor", Operand], "Tensor"]:
    return lambda self, other: self.apply(name, other, dtype=dtype)


@dataclass(frozen=True, eq=False)
class Tensor:
    """A value in a graph. One that has a number for each row has the shape (n, 1)."""

    graph: "Graph"
    name: str
    dtype: np.dtype[np.generic]

    __add__, __sub__, __mul__, __truediv__ = map(_operator, ("Add", "Sub", "Mul", "Div"))
    __and__, __or__ = _operator("And"), _operator("Or")
    __lt__, __gt__ = _operator("Less", bool), _operator("Greater", bool)
    __ge__, equals = _operator("GreaterOrEqual", bool), _operator("Equal", bool)

    def __floordiv__(self, divisor: float) -> "Tensor":
        return (self / divisor).apply("Floor")

    def __mod__(self, divisor: float) -> "Tensor":
        return self - self // divisor * divisor

    def __neg__(self) -> "Tensor":
        return self.apply("Neg")

    def __invert__(self) -> "Tensor":
        return self.apply("Not")

    def apply(
        self,
        operator: str,
        *others: Operand,
        dtype: DTypeLike | None = None,
        domain: str = "",
        **attributes: object,
    ) -> "Tensor":
        operands = [self, *(self.graph.tensor(other, self.dtype) for other in others)]
        return self.graph.node(operator, operands, [dtype or self.dtype], domain, **attributes)[0]

    def astype(self, dtype: DTypeLike) -> "Tensor":
        return self if self.dtype == dtype else self.apply("Cast", dtype=dtype, to=_code(dtype))

    def isnan(self) -> "Tensor":
        return self.apply("IsNaN", dtype=bool)

    def reshape(self, *shape: int) -> "Tensor":
        return self.apply("Reshape", np.array(shape, np.int64))

    def length(self, axis: int) -> "Tensor":
        return self.apply("Shape", dtype=np.int64, start=axis, end=axis + 1).reshape()

    def replace(self, where: "Tensor", value: Operand) -> "Tensor":
        operands = [where, self.graph.tensor(value, self.dtype), self]
        return self.graph.node("Where", operands, [self.dtype])[0]

    def columns(self, positions: Array | Sequence[int]) -> "Tensor":
        return self.apply("Gather", np.array(positions, np.int64), axis=1)

    def pick(self, table: Array) -> "Tensor":
        """The entries of a vector, or the rows of a matrix, at these positions."""
        return self.graph.tensor(table).apply("Gather" if table.ndim == 1 else "GatherND", self)

    def translate(self, keys: Array, values: Array, default: object) -> "Tensor":
        """The value of each element's key, as a dict would give it."""
        if not len(keys):  # which the operator does not allow
            keys = np.array([""] if keys.dtype == object else [0], keys.dtype)
            values = np.array([default], values.dtype)
        return self.apply(
            "LabelEncoder",
            dtype=values.dtype,
            domain=ML,
            keys_tensor=keys,
            values_tensor=values,
            default_tensor=np.array([default], values.dtype),
        )

    def checked(self, message: str) -> "Tensor":
        """The same numbers, but a run fails with this message if one is NaN or infinite.

        ONNX has no assertions. A runtime does name the node whose index is out of range.
        """
        fault = (self * 0).apply("ReduceSum", keepdims=0).isnan().astype(np.int64)
        return self + self.graph.tensor(np.zeros(1)).apply("Gather", fault, name=message)

    def count_reached(self, edges: Array) -> "Tensor":
        """How many of the sorted edges each number is at or above, by binary search."""
        n_steps = max(len(edges).bit_length(), 1)
        padded = np.full(2**n_steps, np.nan)
        padded[1 : len(edges) + 1] = edges
        table, step = self.graph.tensor(padded), 2 ** (n_steps - 1)
        found = (self >= padded[step]).astype(np.int64) * step
        while step := step // 2:
            further = found + step
            found = found.replace(self >= table.apply("Gather", further), further)
        return found


class Graph:
    """Nodes in the order in which they are added. `columns` has the first inputs' names."""

    def __init__(self, columns: Sequence[str]) -> None:
        self._taken, self._numbers = set(columns), count()
        self._inputs: dict[str, onnx.ValueInfoProto | None] = dict.fromkeys(columns)
        self._outputs: list[onnx.ValueInfoProto] = []
        self._nodes: list[onnx.NodeProto] = []
        self._constants: dict[tuple[str, tuple[int, ...], bytes], onnx.TensorProto] = {}
        self._domains = {""}

    def free_name(self, name: str) -> str:
        """A column may itself be called "label" or "offset"."""
        while name in self._taken:
            name += "_"
        self._taken.add(name)
        return name

    def input(self, name: str, dtype: DTypeLike, width: int, meaning: str) -> Tensor:
        tensor = Tensor(self, name, np.dtype(dtype))
        self._inputs[name] = _described(tensor, ["n", width], meaning)
        return tensor

    def output(self, name: str, value: Tensor, width: int | None, meaning: str = "") -> None:
        """With no `width`, the shape is (n,)."""
        name = self.free_name(name)
        shape: Shape = ["n"] if width is None else ["n", width]
        value = value.reshape(-1) if width is None else value
        self._nodes.append(onnx.helper.make_node("Identity", [value.name], [name]))
        self._outputs.append(_described(Tensor(self, name, value.dtype), shape, meaning))

    def tensor(self, value: Operand, dtype: DTypeLike | None = None) -> Tensor:
        if isinstance(value, Tensor):
            return value
        array = value if isinstance(value, np.ndarray) else np.array(value, dtype)
        content = repr(array.tolist()).encode() if array.dtype == object else array.tobytes()
        if (key := (array.dtype.str, array.shape, content)) not in self._constants:
            self._constants[key] = onnx.numpy_helper.from_array(array, self._new(array.dtype).name)
        return Tensor(self, self._constants[key].name, array.dtype)

    def zeros(self, width: int) -> Tensor:
        """A row of them for each row of the inputs, which must all have been added."""
        first = Tensor(self, next(iter(self._inputs)), np.dtype(float))
        shape = first.apply("Shape", dtype=np.int64, end=1).apply(
            "Concat", np.array([width]), axis=0
        )
        return self.tensor(np.zeros(1)).apply("Expand", shape)

    def node(
        self,
        operator: str,
        operands: Sequence[Tensor | None],
        dtypes: Sequence[DTypeLike],
        domain: str = "",
        **attributes: object,
    ) -> list[Tensor]:
        results = [self._new(dtype) for dtype in dtypes]
        fields: dict[str, Any] = {
            key: onnx.numpy_helper.from_array(value) if isinstance(value, np.ndarray) else value
            for key, value in attributes.items()
        }
        reads, writes = ([each.name if each else "" for each in s] for s in (operands, results))
        self._nodes.append(onnx.helper.make_node(operator, reads, writes, domain=domain, **fields))
        self._domains.add(domain)
        return results

    def subgraph(
        self, body: Callable[..., Sequence[Tensor]], *arguments: tuple[DTypeLike, Shape]
    ) -> "onnx.GraphProto":
        """The body of an `If` or a `Loop`. It may use the tensors around it."""
        outer, self._nodes = self._nodes, []
        given = [self._new(dtype) for dtype, _ in arguments]
        results = [_described(each.apply("Identity"), None) for each in body(*given)]
        nodes, self._nodes = self._nodes, outer
        inputs = [
            _described(each, shape) for each, (_, shape) in zip(given, arguments, strict=True)
        ]
        return onnx.helper.make_graph(nodes, results[0].name, inputs, results)

    def model(self, name: str) -> "onnx.ModelProto":
        needed = {each.name for each in self._outputs}
        nodes = _needed_nodes(self._nodes, needed)
        constants = [each for each in self._constants.values() if each.name in needed]
        check_size(sum(each.ByteSize() for part in (nodes, constants) for each in part))
        inputs = list(filter(None, self._inputs.values()))
        return onnx.helper.make_model(
            onnx.helper.make_graph(nodes, name, inputs, self._outputs, constants),
            opset_imports=[onnx.helper.make_opsetid(d, _OPSETS[d]) for d in sorted(self._domains)],
            ir_version=_IR_VERSION,
            producer_name="daskml-cocoa",
            producer_version=__version__,
        )

    def _new(self, dtype: DTypeLike) -> Tensor:
        return Tensor(self, self.free_name(f"_{next(self._numbers)}"), np.dtype(dtype))


def side_by_side(parts: Sequence[Tensor]) -> Tensor:
    return parts[0].apply("Concat", *parts[1:], axis=1) if len(parts) > 1 else parts[0]


def total(parts: Sequence[Tensor]) -> Tensor:
    return parts[0].apply("Sum", *parts[1:]) if len(parts) > 1 else parts[0]


def check_size(n_bytes: float) -> None:
    if n_bytes > _MAX_BYTES:
        raise ValueError(
            f"This model would take {n_bytes / 1e9:.1f} GB, and an ONNX file holds 2.1 GB at most. "
            "Fit fewer trees, or pool the rare levels of its largest categories."
        )


def _needed_nodes(nodes: Sequence["onnx.NodeProto"], needed: set[str]) -> list["onnx.NodeProto"]:
    """The nodes that lead to the `needed` names, to which their operands are added."""
    kept = []
    for node in reversed(nodes):
        if not needed.isdisjoint(node.output):
            kept.append(node)
            needed.update(node.input)
            for body in (each.g for each in node.attribute if each.HasField("g")):
                needed.update(each.name for each in body.output)
                _needed_nodes(body.node, needed)
    return kept[::-1]


def _code(dtype: DTypeLike) -> int:
    return int(onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


def _described(tensor: Tensor, shape: Shape | None, meaning: str = "") -> "onnx.ValueInfoProto":
    return onnx.helper.make_tensor_value_info(tensor.name, _code(tensor.dtype), shape, meaning)
