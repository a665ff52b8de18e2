import enum
from collections.abc import Callable, Sequence
from typing import Any

version: str

class Type(enum.Enum):
    automatic = 0
    float64 = 1
    float32 = 2
    float16 = 3
    bfloat16 = 4
    float8_e4m3fn = 5
    float8_e5m2 = 6
    float8_e8m0fnu = 8
    int32 = 9
    int8 = 10
    uint8 = 11

class Direction(enum.Enum):
    forward = 0
    backward_data = 1
    backward_weights = 2

class MathMode(enum.Enum):
    strict = 0
    tf32 = 1
    bf16 = 2
    f16 = 3

class Algorithm(enum.Enum):
    direct = 0
    winograd = 1
    auto = 2

class PaddingMode(enum.Enum):
    zeros = 0
    reflect = 1
    replicate = 2
    circular = 3

class PostOpKind(enum.Enum):
    relu = 1
    elu = 2
    clip = 4
    tanh = 10
    sigmoid = 11
    swish = 12
    mish = 14
    gelu = 15
    gelu_tanh = 16
    hardswish = 18
    add = 21
    mul = 23
    prelu = 34

class Tensor:
    def __init__(
        self, type: Type, sizes: Sequence[int], strides: Sequence[int], tag: str = "", /
    ) -> None: ...
    @property
    def type(self) -> Type: ...
    @property
    def tag(self) -> str: ...
    @property
    def byte_size(self) -> int: ...
    @property
    def sizes(self) -> list[int]: ...
    @property
    def strides(self) -> list[int]: ...

class Quantization:
    def __init__(self, type: Type, per_channel: bool, /) -> None: ...

class FusedOp:
    def __init__(self, kind: PostOpKind, alpha: float, beta: float, operand: Tensor, /) -> None: ...

class Formula:
    def __init__(self, text: str, tensors: Sequence[Tensor], results: Sequence[Tensor], /) -> None: ...

class Segments:
    def __init__(self, axis: int, tensors: Sequence[Tensor], /) -> None: ...

class Description:
    direction: Direction
    transposed: bool
    src: Tensor
    weights: Tensor
    bias: Tensor | None
    dst: Tensor
    stride: Sequence[int]
    padding: Sequence[int]
    padding_end: Sequence[int]
    dilation: Sequence[int]
    output_padding: Sequence[int]
    groups: int
    src_scale: Quantization | None
    weights_scale: Quantization | None
    dst_scale: Quantization | None
    src_zero_point: Quantization | None
    weights_zero_point: Quantization | None
    dst_zero_point: Quantization | None
    post_ops: Sequence[FusedOp]
    math: MathMode
    algorithm: Algorithm
    alignment: int
    src_formula: Formula
    dst_formula: Formula
    src_segments: Segments
    dst_segments: Segments
    upsample: Sequence[int]
    padding_mode: PaddingMode
    map: bool

class View:
    def __init__(self, capsule: object, writable: bool, /) -> None: ...
    @property
    def address(self) -> int: ...
    @property
    def tensor(self) -> Tensor: ...

class DeviceMemory:
    @property
    def address(self) -> int: ...
    def copy_to(self, address: int, /) -> None: ...

class Device:
    def __init__(self, name: str, /) -> None: ...
    @property
    def name(self) -> str: ...
    def with_kernels(self, file: str | bytes, /) -> Device: ...
    def allocate(self, type: Type, sizes: Sequence[int], dlpack_device: tuple[int, int], /) -> object: ...
    def copy_of(self, address: int, bytes: int, /) -> DeviceMemory: ...
    def wait(self, address: int, /) -> None: ...

class TuningTable:
    @staticmethod
    def load(path: str, /) -> TuningTable: ...
    def save(self, path: str, /) -> None: ...
    def merge(self, other: TuningTable, /) -> None: ...

class SizeRange:
    def __init__(self, least: Sequence[int], most: Sequence[int], /) -> None: ...

class Convolution:
    def __init__(
        self, device: Device, description: Description, table: TuningTable, exact_sizes: bool, /
    ) -> None: ...
    def resized(self, src_sizes: Sequence[int], /) -> Convolution: ...
    def prepare(self, sizes: SizeRange, /) -> int: ...
    @property
    def workspace_bytes(self) -> int: ...
    @property
    def weights(self) -> Tensor: ...
    def run(
        self,
        stream: int,
        workspace: int,
        src: int,
        weights: int,
        bias: int,
        dst: int,
        quantities: Sequence[int],
        operands: Sequence[int],
        results: Sequence[int],
        segments: Sequence[int],
        on_torch_threads: bool,
        /,
    ) -> None: ...

def reorder(device: Device, given: Tensor, wanted: Tensor, source: int, result: int, /) -> None: ...
def tune(
    device: Device, description: Description, sizes: SizeRange | None, seconds: float, /
) -> TuningTable: ...
def pinned_count() -> int: ...
def set_thread_count(threads: int, /) -> None: ...

# The rest serves convjit.torch.

class Route(enum.Enum):
    pytorch = 0
    default = 1
    preferred = 2
    convjit = 3

class Rule:
    def __init__(self, input_sizes: Sequence[int], weight_sizes: Sequence[int], route: Route, /) -> None: ...

class Choice:
    def __init__(self, otherwise: Route, rules: Sequence[Rule], /) -> None: ...
    def call(
        self, function: Callable[..., Any], arguments: tuple[Any, ...], keywords: dict[str, Any], /
    ) -> Any: ...
    def mark(self, node: object, recomputes: bool, /) -> None: ...

class Buffer:
    def __init__(self, slot: int, sizes: Sequence[int], channels_last: bool, /) -> None: ...

class Step:
    def __init__(self, convolution: Convolution, slots: tuple[int, int, int, int], /) -> None: ...

class Plan:
    def __init__(self, buffers: Sequence[Buffer], steps: Sequence[Step], /) -> None: ...

class FusedPlan:
    def __init__(
        self,
        convolution: Convolution,
        slots: tuple[int, int, int, int],
        operands: Sequence[int],
        results: Sequence[int],
        segments: Sequence[int],
        pack: Callable[[Any], object] | None,
        /,
    ) -> None: ...

def run_fused(planner: Callable[..., tuple[FusedPlan, list[Any]]], /, *arguments: Any) -> list[Any]: ...
def forget_fused_plans() -> None: ...
def set_hooks(
    plan: Callable[..., Plan | None],
    order_of_results: Callable[..., bool | None],
    allows_tf32: Callable[[], bool],
    running_node: Callable[[], object],
    wrap_tensor: Callable[[object], object],
    unwrap_tensor: Callable[[Any], int],
    set_frame_hook: Callable[[Any], object],
    /,
) -> None: ...
def kernel(own: Callable[..., Any], backward: bool, /, *arguments: Any) -> Any: ...
def register_stack_kernels(key: str, /) -> bool: ...
def set_enabled(on: bool, /) -> bool: ...
def is_enabled() -> bool: ...
def expect_recomputation(gradients: object, /) -> None: ...
def call_watched(planner: Callable[..., Plan | None], function: Callable[[], object], /) -> None: ...
def forget_plans() -> None: ...
def served() -> tuple[int, int]: ...
