from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class FpgaOptions(_message.Message):
    __slots__ = ("part", "clock_mhz", "dsps", "brams", "dataflow", "schedules")
    class SchedulesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: LayerSchedule
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[LayerSchedule, _Mapping]] = ...) -> None: ...
    PART_FIELD_NUMBER: _ClassVar[int]
    CLOCK_MHZ_FIELD_NUMBER: _ClassVar[int]
    DSPS_FIELD_NUMBER: _ClassVar[int]
    BRAMS_FIELD_NUMBER: _ClassVar[int]
    DATAFLOW_FIELD_NUMBER: _ClassVar[int]
    SCHEDULES_FIELD_NUMBER: _ClassVar[int]
    part: str
    clock_mhz: float
    dsps: int
    brams: int
    dataflow: bool
    schedules: _containers.MessageMap[str, LayerSchedule]
    def __init__(self, part: _Optional[str] = ..., clock_mhz: _Optional[float] = ..., dsps: _Optional[int] = ..., brams: _Optional[int] = ..., dataflow: bool = ..., schedules: _Optional[_Mapping[str, LayerSchedule]] = ...) -> None: ...

class LayerSchedule(_message.Message):
    __slots__ = ("outputs", "inputs", "block", "ii", "weights", "result")
    OUTPUTS_FIELD_NUMBER: _ClassVar[int]
    INPUTS_FIELD_NUMBER: _ClassVar[int]
    BLOCK_FIELD_NUMBER: _ClassVar[int]
    II_FIELD_NUMBER: _ClassVar[int]
    WEIGHTS_FIELD_NUMBER: _ClassVar[int]
    RESULT_FIELD_NUMBER: _ClassVar[int]
    outputs: int
    inputs: int
    block: int
    ii: int
    weights: str
    result: str
    def __init__(self, outputs: _Optional[int] = ..., inputs: _Optional[int] = ..., block: _Optional[int] = ..., ii: _Optional[int] = ..., weights: _Optional[str] = ..., result: _Optional[str] = ...) -> None: ...

class FpgaEstimate(_message.Message):
    __slots__ = ("part", "clock_mhz", "dsps", "brams", "cycles", "dsp_budget", "bram_budget", "functions")
    class Function(_message.Message):
        __slots__ = ("name", "layer", "schedule", "dsps", "brams", "cycles")
        NAME_FIELD_NUMBER: _ClassVar[int]
        LAYER_FIELD_NUMBER: _ClassVar[int]
        SCHEDULE_FIELD_NUMBER: _ClassVar[int]
        DSPS_FIELD_NUMBER: _ClassVar[int]
        BRAMS_FIELD_NUMBER: _ClassVar[int]
        CYCLES_FIELD_NUMBER: _ClassVar[int]
        name: str
        layer: str
        schedule: str
        dsps: int
        brams: int
        cycles: int
        def __init__(self, name: _Optional[str] = ..., layer: _Optional[str] = ..., schedule: _Optional[str] = ..., dsps: _Optional[int] = ..., brams: _Optional[int] = ..., cycles: _Optional[int] = ...) -> None: ...
    PART_FIELD_NUMBER: _ClassVar[int]
    CLOCK_MHZ_FIELD_NUMBER: _ClassVar[int]
    DSPS_FIELD_NUMBER: _ClassVar[int]
    BRAMS_FIELD_NUMBER: _ClassVar[int]
    CYCLES_FIELD_NUMBER: _ClassVar[int]
    DSP_BUDGET_FIELD_NUMBER: _ClassVar[int]
    BRAM_BUDGET_FIELD_NUMBER: _ClassVar[int]
    FUNCTIONS_FIELD_NUMBER: _ClassVar[int]
    part: str
    clock_mhz: float
    dsps: int
    brams: int
    cycles: int
    dsp_budget: int
    bram_budget: int
    functions: _containers.RepeatedCompositeFieldContainer[FpgaEstimate.Function]
    def __init__(self, part: _Optional[str] = ..., clock_mhz: _Optional[float] = ..., dsps: _Optional[int] = ..., brams: _Optional[int] = ..., cycles: _Optional[int] = ..., dsp_budget: _Optional[int] = ..., bram_budget: _Optional[int] = ..., functions: _Optional[_Iterable[_Union[FpgaEstimate.Function, _Mapping]]] = ...) -> None: ...

class FpgaPorts(_message.Message):
    __slots__ = ("ports",)
    class Port(_message.Message):
        __slots__ = ("name", "role", "dtype", "size", "member")
        NAME_FIELD_NUMBER: _ClassVar[int]
        ROLE_FIELD_NUMBER: _ClassVar[int]
        DTYPE_FIELD_NUMBER: _ClassVar[int]
        SIZE_FIELD_NUMBER: _ClassVar[int]
        MEMBER_FIELD_NUMBER: _ClassVar[int]
        name: str
        role: str
        dtype: str
        size: int
        member: str
        def __init__(self, name: _Optional[str] = ..., role: _Optional[str] = ..., dtype: _Optional[str] = ..., size: _Optional[int] = ..., member: _Optional[str] = ...) -> None: ...
    PORTS_FIELD_NUMBER: _ClassVar[int]
    ports: _containers.RepeatedCompositeFieldContainer[FpgaPorts.Port]
    def __init__(self, ports: _Optional[_Iterable[_Union[FpgaPorts.Port, _Mapping]]] = ...) -> None: ...
