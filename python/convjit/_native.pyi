import enum
from collections.abc import Sequence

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
    def __init__(self, type: Type, sizes: Sequence[int], strides: Sequence[int], /) -> None: ...
    @property
    def type(self) -> Type: ...
    @property
    def sizes(self) -> list[int]: ...
    @property
    def strides(self) -> list[int]: ...

class Quantization:
    def __init__(self, type: Type, per_channel: bool, /) -> None: ...

class FusedOp:
    def __init__(self, kind: PostOpKind, alpha: float, beta: float, operand: Tensor, /) -> None: ...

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

class View:
    def __init__(self, capsule: object, writable: bool, /) -> None: ...
    @property
    def address(self) -> int: ...
    @property
    def tensor(self) -> Tensor: ...

class Device:
    def __init__(self, name: str, /) -> None: ...
    def allocate(self, type: Type, sizes: Sequence[int], dlpack_device: tuple[int, int], /) -> object: ...
    def wait(self, address: int, /) -> None: ...

class TuningTable:
    @staticmethod
    def load(path: str, /) -> TuningTable: ...
    def save(self, path: str, /) -> None: ...
    def merge(self, other: TuningTable, /) -> None: ...

class Convolution:
    def __init__(self, device: Device, description: Description, table: TuningTable, /) -> None: ...
    @property
    def workspace_bytes(self) -> int: ...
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
        /,
    ) -> None: ...

def tune(device: Device, description: Description, seconds: float, /) -> TuningTable: ...
