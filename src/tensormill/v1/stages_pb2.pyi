from tensormill.v1 import bundle_pb2 as _bundle_pb2
from tensormill.v1 import npu_pb2 as _npu_pb2
from tensormill.v1 import quantization_pb2 as _quantization_pb2
from tensormill.v1 import report_pb2 as _report_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Blob(_message.Message):
    __slots__ = ("sha256", "size")
    SHA256_FIELD_NUMBER: _ClassVar[int]
    SIZE_FIELD_NUMBER: _ClassVar[int]
    sha256: str
    size: int
    def __init__(self, sha256: _Optional[str] = ..., size: _Optional[int] = ...) -> None: ...

class Module(_message.Message):
    __slots__ = ("bytecode", "weights", "inputs", "is_open", "has_blocks", "is_dynamic", "computes_doubles")
    BYTECODE_FIELD_NUMBER: _ClassVar[int]
    WEIGHTS_FIELD_NUMBER: _ClassVar[int]
    INPUTS_FIELD_NUMBER: _ClassVar[int]
    IS_OPEN_FIELD_NUMBER: _ClassVar[int]
    HAS_BLOCKS_FIELD_NUMBER: _ClassVar[int]
    IS_DYNAMIC_FIELD_NUMBER: _ClassVar[int]
    COMPUTES_DOUBLES_FIELD_NUMBER: _ClassVar[int]
    bytecode: bytes
    weights: _containers.RepeatedCompositeFieldContainer[Blob]
    inputs: _containers.RepeatedCompositeFieldContainer[_bundle_pb2.TensorSpec]
    is_open: bool
    has_blocks: bool
    is_dynamic: bool
    computes_doubles: bool
    def __init__(self, bytecode: _Optional[bytes] = ..., weights: _Optional[_Iterable[_Union[Blob, _Mapping]]] = ..., inputs: _Optional[_Iterable[_Union[_bundle_pb2.TensorSpec, _Mapping]]] = ..., is_open: bool = ..., has_blocks: bool = ..., is_dynamic: bool = ..., computes_doubles: bool = ...) -> None: ...

class SourceModel(_message.Message):
    __slots__ = ("onnx", "external_data", "functions", "kernels")
    class ExternalDataEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: Blob
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[Blob, _Mapping]] = ...) -> None: ...
    ONNX_FIELD_NUMBER: _ClassVar[int]
    EXTERNAL_DATA_FIELD_NUMBER: _ClassVar[int]
    FUNCTIONS_FIELD_NUMBER: _ClassVar[int]
    KERNELS_FIELD_NUMBER: _ClassVar[int]
    onnx: Blob
    external_data: _containers.MessageMap[str, Blob]
    functions: Blob
    kernels: Blob
    def __init__(self, onnx: _Optional[_Union[Blob, _Mapping]] = ..., external_data: _Optional[_Mapping[str, Blob]] = ..., functions: _Optional[_Union[Blob, _Mapping]] = ..., kernels: _Optional[_Union[Blob, _Mapping]] = ...) -> None: ...

class Shape(_message.Message):
    __slots__ = ("dims", "most")
    DIMS_FIELD_NUMBER: _ClassVar[int]
    MOST_FIELD_NUMBER: _ClassVar[int]
    dims: _containers.RepeatedScalarFieldContainer[int]
    most: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, dims: _Optional[_Iterable[int]] = ..., most: _Optional[_Iterable[int]] = ...) -> None: ...

class ModelOptions(_message.Message):
    __slots__ = ("shapes", "input_names", "output_names", "typical")
    class ShapesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: Shape
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[Shape, _Mapping]] = ...) -> None: ...
    class TypicalEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: Shape
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[Shape, _Mapping]] = ...) -> None: ...
    SHAPES_FIELD_NUMBER: _ClassVar[int]
    INPUT_NAMES_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_NAMES_FIELD_NUMBER: _ClassVar[int]
    TYPICAL_FIELD_NUMBER: _ClassVar[int]
    shapes: _containers.MessageMap[str, Shape]
    input_names: _containers.RepeatedScalarFieldContainer[str]
    output_names: _containers.RepeatedScalarFieldContainer[str]
    typical: _containers.MessageMap[str, Shape]
    def __init__(self, shapes: _Optional[_Mapping[str, Shape]] = ..., input_names: _Optional[_Iterable[str]] = ..., output_names: _Optional[_Iterable[str]] = ..., typical: _Optional[_Mapping[str, Shape]] = ...) -> None: ...

class Sample(_message.Message):
    __slots__ = ("inputs", "seeded", "source_outputs", "outputs", "sketches", "tolerances", "levels", "slack", "shapes", "end_to_end")
    class TolerancesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: float
        def __init__(self, key: _Optional[str] = ..., value: _Optional[float] = ...) -> None: ...
    class SlackEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: int
        def __init__(self, key: _Optional[str] = ..., value: _Optional[int] = ...) -> None: ...
    INPUTS_FIELD_NUMBER: _ClassVar[int]
    SEEDED_FIELD_NUMBER: _ClassVar[int]
    SOURCE_OUTPUTS_FIELD_NUMBER: _ClassVar[int]
    OUTPUTS_FIELD_NUMBER: _ClassVar[int]
    SKETCHES_FIELD_NUMBER: _ClassVar[int]
    TOLERANCES_FIELD_NUMBER: _ClassVar[int]
    LEVELS_FIELD_NUMBER: _ClassVar[int]
    SLACK_FIELD_NUMBER: _ClassVar[int]
    SHAPES_FIELD_NUMBER: _ClassVar[int]
    END_TO_END_FIELD_NUMBER: _ClassVar[int]
    inputs: Blob
    seeded: bool
    source_outputs: Blob
    outputs: Blob
    sketches: Blob
    tolerances: _containers.ScalarMap[str, float]
    levels: Blob
    slack: _containers.ScalarMap[str, int]
    shapes: str
    end_to_end: bool
    def __init__(self, inputs: _Optional[_Union[Blob, _Mapping]] = ..., seeded: bool = ..., source_outputs: _Optional[_Union[Blob, _Mapping]] = ..., outputs: _Optional[_Union[Blob, _Mapping]] = ..., sketches: _Optional[_Union[Blob, _Mapping]] = ..., tolerances: _Optional[_Mapping[str, float]] = ..., levels: _Optional[_Union[Blob, _Mapping]] = ..., slack: _Optional[_Mapping[str, int]] = ..., shapes: _Optional[str] = ..., end_to_end: bool = ...) -> None: ...

class CheckRequest(_message.Message):
    __slots__ = ("model", "options")
    MODEL_FIELD_NUMBER: _ClassVar[int]
    OPTIONS_FIELD_NUMBER: _ClassVar[int]
    model: SourceModel
    options: ModelOptions
    def __init__(self, model: _Optional[_Union[SourceModel, _Mapping]] = ..., options: _Optional[_Union[ModelOptions, _Mapping]] = ...) -> None: ...

class CheckReply(_message.Message):
    __slots__ = ("unsupported", "nodes", "notes", "checked_by_name", "inputs")
    UNSUPPORTED_FIELD_NUMBER: _ClassVar[int]
    NODES_FIELD_NUMBER: _ClassVar[int]
    NOTES_FIELD_NUMBER: _ClassVar[int]
    CHECKED_BY_NAME_FIELD_NUMBER: _ClassVar[int]
    INPUTS_FIELD_NUMBER: _ClassVar[int]
    unsupported: _containers.RepeatedCompositeFieldContainer[UnsupportedNode]
    nodes: int
    notes: _containers.RepeatedScalarFieldContainer[str]
    checked_by_name: int
    inputs: _containers.RepeatedCompositeFieldContainer[DeclaredInput]
    def __init__(self, unsupported: _Optional[_Iterable[_Union[UnsupportedNode, _Mapping]]] = ..., nodes: _Optional[int] = ..., notes: _Optional[_Iterable[str]] = ..., checked_by_name: _Optional[int] = ..., inputs: _Optional[_Iterable[_Union[DeclaredInput, _Mapping]]] = ...) -> None: ...

class DeclaredInput(_message.Message):
    __slots__ = ("name", "dtype", "axes", "dynamic", "example")
    NAME_FIELD_NUMBER: _ClassVar[int]
    DTYPE_FIELD_NUMBER: _ClassVar[int]
    AXES_FIELD_NUMBER: _ClassVar[int]
    DYNAMIC_FIELD_NUMBER: _ClassVar[int]
    EXAMPLE_FIELD_NUMBER: _ClassVar[int]
    name: str
    dtype: str
    axes: _containers.RepeatedScalarFieldContainer[str]
    dynamic: bool
    example: Shape
    def __init__(self, name: _Optional[str] = ..., dtype: _Optional[str] = ..., axes: _Optional[_Iterable[str]] = ..., dynamic: bool = ..., example: _Optional[_Union[Shape, _Mapping]] = ...) -> None: ...

class UnsupportedNode(_message.Message):
    __slots__ = ("name", "op", "reason")
    NAME_FIELD_NUMBER: _ClassVar[int]
    OP_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    name: str
    op: str
    reason: str
    def __init__(self, name: _Optional[str] = ..., op: _Optional[str] = ..., reason: _Optional[str] = ...) -> None: ...

class ImportRequest(_message.Message):
    __slots__ = ("model", "options", "verify", "inputs", "expected", "inputs_may_not_fit", "allow_end_to_end", "generation")
    MODEL_FIELD_NUMBER: _ClassVar[int]
    OPTIONS_FIELD_NUMBER: _ClassVar[int]
    VERIFY_FIELD_NUMBER: _ClassVar[int]
    INPUTS_FIELD_NUMBER: _ClassVar[int]
    EXPECTED_FIELD_NUMBER: _ClassVar[int]
    INPUTS_MAY_NOT_FIT_FIELD_NUMBER: _ClassVar[int]
    ALLOW_END_TO_END_FIELD_NUMBER: _ClassVar[int]
    GENERATION_FIELD_NUMBER: _ClassVar[int]
    model: SourceModel
    options: ModelOptions
    verify: bool
    inputs: Blob
    expected: Blob
    inputs_may_not_fit: bool
    allow_end_to_end: bool
    generation: Blob
    def __init__(self, model: _Optional[_Union[SourceModel, _Mapping]] = ..., options: _Optional[_Union[ModelOptions, _Mapping]] = ..., verify: bool = ..., inputs: _Optional[_Union[Blob, _Mapping]] = ..., expected: _Optional[_Union[Blob, _Mapping]] = ..., inputs_may_not_fit: bool = ..., allow_end_to_end: bool = ..., generation: _Optional[_Union[Blob, _Mapping]] = ...) -> None: ...

class OptimizeRequest(_message.Message):
    __slots__ = ("module", "sample", "specialize", "unpack_blocks", "nodes")
    MODULE_FIELD_NUMBER: _ClassVar[int]
    SAMPLE_FIELD_NUMBER: _ClassVar[int]
    SPECIALIZE_FIELD_NUMBER: _ClassVar[int]
    UNPACK_BLOCKS_FIELD_NUMBER: _ClassVar[int]
    NODES_FIELD_NUMBER: _ClassVar[int]
    module: Module
    sample: Sample
    specialize: bool
    unpack_blocks: bool
    nodes: _containers.RepeatedCompositeFieldContainer[SourceNode]
    def __init__(self, module: _Optional[_Union[Module, _Mapping]] = ..., sample: _Optional[_Union[Sample, _Mapping]] = ..., specialize: bool = ..., unpack_blocks: bool = ..., nodes: _Optional[_Iterable[_Union[SourceNode, _Mapping]]] = ...) -> None: ...

class SourceNode(_message.Message):
    __slots__ = ("name", "op", "inputs", "outputs")
    NAME_FIELD_NUMBER: _ClassVar[int]
    OP_FIELD_NUMBER: _ClassVar[int]
    INPUTS_FIELD_NUMBER: _ClassVar[int]
    OUTPUTS_FIELD_NUMBER: _ClassVar[int]
    name: str
    op: str
    inputs: _containers.RepeatedScalarFieldContainer[str]
    outputs: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, name: _Optional[str] = ..., op: _Optional[str] = ..., inputs: _Optional[_Iterable[str]] = ..., outputs: _Optional[_Iterable[str]] = ...) -> None: ...

class SampleRequest(_message.Message):
    __slots__ = ("module", "sample")
    MODULE_FIELD_NUMBER: _ClassVar[int]
    SAMPLE_FIELD_NUMBER: _ClassVar[int]
    module: Module
    sample: Sample
    def __init__(self, module: _Optional[_Union[Module, _Mapping]] = ..., sample: _Optional[_Union[Sample, _Mapping]] = ...) -> None: ...

class RecheckRequest(_message.Message):
    __slots__ = ("module", "sample", "observed")
    MODULE_FIELD_NUMBER: _ClassVar[int]
    SAMPLE_FIELD_NUMBER: _ClassVar[int]
    OBSERVED_FIELD_NUMBER: _ClassVar[int]
    module: Module
    sample: Sample
    observed: Observed
    def __init__(self, module: _Optional[_Union[Module, _Mapping]] = ..., sample: _Optional[_Union[Sample, _Mapping]] = ..., observed: _Optional[_Union[Observed, _Mapping]] = ...) -> None: ...

class Observed(_message.Message):
    __slots__ = ("outputs", "layers")
    OUTPUTS_FIELD_NUMBER: _ClassVar[int]
    LAYERS_FIELD_NUMBER: _ClassVar[int]
    outputs: Blob
    layers: Blob
    def __init__(self, outputs: _Optional[_Union[Blob, _Mapping]] = ..., layers: _Optional[_Union[Blob, _Mapping]] = ...) -> None: ...

class ModuleReply(_message.Message):
    __slots__ = ("module", "sample", "comparison", "notes", "source", "export_comparison", "other_sizes", "needs_shapes", "notes_if_fixed", "language", "inputs", "nodes", "layers")
    MODULE_FIELD_NUMBER: _ClassVar[int]
    SAMPLE_FIELD_NUMBER: _ClassVar[int]
    COMPARISON_FIELD_NUMBER: _ClassVar[int]
    NOTES_FIELD_NUMBER: _ClassVar[int]
    SOURCE_FIELD_NUMBER: _ClassVar[int]
    EXPORT_COMPARISON_FIELD_NUMBER: _ClassVar[int]
    OTHER_SIZES_FIELD_NUMBER: _ClassVar[int]
    NEEDS_SHAPES_FIELD_NUMBER: _ClassVar[int]
    NOTES_IF_FIXED_FIELD_NUMBER: _ClassVar[int]
    LANGUAGE_FIELD_NUMBER: _ClassVar[int]
    INPUTS_FIELD_NUMBER: _ClassVar[int]
    NODES_FIELD_NUMBER: _ClassVar[int]
    LAYERS_FIELD_NUMBER: _ClassVar[int]
    module: Module
    sample: Sample
    comparison: _report_pb2.Comparison
    notes: _containers.RepeatedScalarFieldContainer[str]
    source: SourceModel
    export_comparison: _report_pb2.Comparison
    other_sizes: _containers.RepeatedCompositeFieldContainer[Sample]
    needs_shapes: str
    notes_if_fixed: _containers.RepeatedScalarFieldContainer[str]
    language: Blob
    inputs: Blob
    nodes: _containers.RepeatedCompositeFieldContainer[SourceNode]
    layers: _containers.RepeatedCompositeFieldContainer[_report_pb2.LayerReport]
    def __init__(self, module: _Optional[_Union[Module, _Mapping]] = ..., sample: _Optional[_Union[Sample, _Mapping]] = ..., comparison: _Optional[_Union[_report_pb2.Comparison, _Mapping]] = ..., notes: _Optional[_Iterable[str]] = ..., source: _Optional[_Union[SourceModel, _Mapping]] = ..., export_comparison: _Optional[_Union[_report_pb2.Comparison, _Mapping]] = ..., other_sizes: _Optional[_Iterable[_Union[Sample, _Mapping]]] = ..., needs_shapes: _Optional[str] = ..., notes_if_fixed: _Optional[_Iterable[str]] = ..., language: _Optional[_Union[Blob, _Mapping]] = ..., inputs: _Optional[_Union[Blob, _Mapping]] = ..., nodes: _Optional[_Iterable[_Union[SourceNode, _Mapping]]] = ..., layers: _Optional[_Iterable[_Union[_report_pb2.LayerReport, _Mapping]]] = ...) -> None: ...

class FuseRequest(_message.Message):
    __slots__ = ("module", "preprocessing", "verify", "other_sizes")
    MODULE_FIELD_NUMBER: _ClassVar[int]
    PREPROCESSING_FIELD_NUMBER: _ClassVar[int]
    VERIFY_FIELD_NUMBER: _ClassVar[int]
    OTHER_SIZES_FIELD_NUMBER: _ClassVar[int]
    module: Module
    preprocessing: _quantization_pb2.Preprocessing
    verify: bool
    other_sizes: _containers.RepeatedCompositeFieldContainer[Sample]
    def __init__(self, module: _Optional[_Union[Module, _Mapping]] = ..., preprocessing: _Optional[_Union[_quantization_pb2.Preprocessing, _Mapping]] = ..., verify: bool = ..., other_sizes: _Optional[_Iterable[_Union[Sample, _Mapping]]] = ...) -> None: ...

class Data(_message.Message):
    __slots__ = ("role", "name", "content", "labels", "tokenizer", "preprocessing")
    ROLE_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    CONTENT_FIELD_NUMBER: _ClassVar[int]
    LABELS_FIELD_NUMBER: _ClassVar[int]
    TOKENIZER_FIELD_NUMBER: _ClassVar[int]
    PREPROCESSING_FIELD_NUMBER: _ClassVar[int]
    role: str
    name: str
    content: Blob
    labels: Blob
    tokenizer: Blob
    preprocessing: _quantization_pb2.Preprocessing
    def __init__(self, role: _Optional[str] = ..., name: _Optional[str] = ..., content: _Optional[_Union[Blob, _Mapping]] = ..., labels: _Optional[_Union[Blob, _Mapping]] = ..., tokenizer: _Optional[_Union[Blob, _Mapping]] = ..., preprocessing: _Optional[_Union[_quantization_pb2.Preprocessing, _Mapping]] = ...) -> None: ...

class CalibrateRequest(_message.Message):
    __slots__ = ("module", "data", "every_tensor", "others", "language")
    MODULE_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    EVERY_TENSOR_FIELD_NUMBER: _ClassVar[int]
    OTHERS_FIELD_NUMBER: _ClassVar[int]
    LANGUAGE_FIELD_NUMBER: _ClassVar[int]
    module: Module
    data: Data
    every_tensor: bool
    others: _containers.RepeatedCompositeFieldContainer[Inputs]
    language: Blob
    def __init__(self, module: _Optional[_Union[Module, _Mapping]] = ..., data: _Optional[_Union[Data, _Mapping]] = ..., every_tensor: bool = ..., others: _Optional[_Iterable[_Union[Inputs, _Mapping]]] = ..., language: _Optional[_Union[Blob, _Mapping]] = ...) -> None: ...

class Inputs(_message.Message):
    __slots__ = ("inputs",)
    INPUTS_FIELD_NUMBER: _ClassVar[int]
    inputs: _containers.RepeatedCompositeFieldContainer[_bundle_pb2.TensorSpec]
    def __init__(self, inputs: _Optional[_Iterable[_Union[_bundle_pb2.TensorSpec, _Mapping]]] = ...) -> None: ...

class Examples(_message.Message):
    __slots__ = ("chunks",)
    class Chunk(_message.Message):
        __slots__ = ("blob", "count")
        BLOB_FIELD_NUMBER: _ClassVar[int]
        COUNT_FIELD_NUMBER: _ClassVar[int]
        blob: Blob
        count: int
        def __init__(self, blob: _Optional[_Union[Blob, _Mapping]] = ..., count: _Optional[int] = ...) -> None: ...
    CHUNKS_FIELD_NUMBER: _ClassVar[int]
    chunks: _containers.RepeatedCompositeFieldContainer[Examples.Chunk]
    def __init__(self, chunks: _Optional[_Iterable[_Union[Examples.Chunk, _Mapping]]] = ...) -> None: ...

class CalibrateReply(_message.Message):
    __slots__ = ("examples", "statistics", "notes", "typical")
    class TypicalEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: Shape
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[Shape, _Mapping]] = ...) -> None: ...
    EXAMPLES_FIELD_NUMBER: _ClassVar[int]
    STATISTICS_FIELD_NUMBER: _ClassVar[int]
    NOTES_FIELD_NUMBER: _ClassVar[int]
    TYPICAL_FIELD_NUMBER: _ClassVar[int]
    examples: Examples
    statistics: Blob
    notes: _containers.RepeatedScalarFieldContainer[str]
    typical: _containers.MessageMap[str, Shape]
    def __init__(self, examples: _Optional[_Union[Examples, _Mapping]] = ..., statistics: _Optional[_Union[Blob, _Mapping]] = ..., notes: _Optional[_Iterable[str]] = ..., typical: _Optional[_Mapping[str, Shape]] = ...) -> None: ...

class QuantizeRequest(_message.Message):
    __slots__ = ("options", "gates", "signatures")
    class Signature(_message.Message):
        __slots__ = ("module", "sample", "examples", "statistics", "validation_statistics", "inputs")
        MODULE_FIELD_NUMBER: _ClassVar[int]
        SAMPLE_FIELD_NUMBER: _ClassVar[int]
        EXAMPLES_FIELD_NUMBER: _ClassVar[int]
        STATISTICS_FIELD_NUMBER: _ClassVar[int]
        VALIDATION_STATISTICS_FIELD_NUMBER: _ClassVar[int]
        INPUTS_FIELD_NUMBER: _ClassVar[int]
        module: Module
        sample: Sample
        examples: Examples
        statistics: Blob
        validation_statistics: Blob
        inputs: Blob
        def __init__(self, module: _Optional[_Union[Module, _Mapping]] = ..., sample: _Optional[_Union[Sample, _Mapping]] = ..., examples: _Optional[_Union[Examples, _Mapping]] = ..., statistics: _Optional[_Union[Blob, _Mapping]] = ..., validation_statistics: _Optional[_Union[Blob, _Mapping]] = ..., inputs: _Optional[_Union[Blob, _Mapping]] = ...) -> None: ...
    OPTIONS_FIELD_NUMBER: _ClassVar[int]
    GATES_FIELD_NUMBER: _ClassVar[int]
    SIGNATURES_FIELD_NUMBER: _ClassVar[int]
    options: _quantization_pb2.QuantizeOptions
    gates: _quantization_pb2.Gates
    signatures: _containers.RepeatedCompositeFieldContainer[QuantizeRequest.Signature]
    def __init__(self, options: _Optional[_Union[_quantization_pb2.QuantizeOptions, _Mapping]] = ..., gates: _Optional[_Union[_quantization_pb2.Gates, _Mapping]] = ..., signatures: _Optional[_Iterable[_Union[QuantizeRequest.Signature, _Mapping]]] = ...) -> None: ...

class QuantizeReply(_message.Message):
    __slots__ = ("layers", "notes", "warnings", "shortfall", "ranges", "signatures", "unlike_data")
    LAYERS_FIELD_NUMBER: _ClassVar[int]
    NOTES_FIELD_NUMBER: _ClassVar[int]
    WARNINGS_FIELD_NUMBER: _ClassVar[int]
    SHORTFALL_FIELD_NUMBER: _ClassVar[int]
    RANGES_FIELD_NUMBER: _ClassVar[int]
    SIGNATURES_FIELD_NUMBER: _ClassVar[int]
    UNLIKE_DATA_FIELD_NUMBER: _ClassVar[int]
    layers: _containers.RepeatedCompositeFieldContainer[_report_pb2.LayerReport]
    notes: _containers.RepeatedScalarFieldContainer[str]
    warnings: _containers.RepeatedScalarFieldContainer[str]
    shortfall: str
    ranges: _containers.RepeatedCompositeFieldContainer[_quantization_pb2.Range]
    signatures: _containers.RepeatedCompositeFieldContainer[ModuleReply]
    unlike_data: str
    def __init__(self, layers: _Optional[_Iterable[_Union[_report_pb2.LayerReport, _Mapping]]] = ..., notes: _Optional[_Iterable[str]] = ..., warnings: _Optional[_Iterable[str]] = ..., shortfall: _Optional[str] = ..., ranges: _Optional[_Iterable[_Union[_quantization_pb2.Range, _Mapping]]] = ..., signatures: _Optional[_Iterable[_Union[ModuleReply, _Mapping]]] = ..., unlike_data: _Optional[str] = ...) -> None: ...

class AdviseRequest(_message.Message):
    __slots__ = ("quantizing", "precisions", "min_int8_share")
    class PrecisionsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    QUANTIZING_FIELD_NUMBER: _ClassVar[int]
    PRECISIONS_FIELD_NUMBER: _ClassVar[int]
    MIN_INT8_SHARE_FIELD_NUMBER: _ClassVar[int]
    quantizing: QuantizeRequest
    precisions: _containers.ScalarMap[str, str]
    min_int8_share: float
    def __init__(self, quantizing: _Optional[_Union[QuantizeRequest, _Mapping]] = ..., precisions: _Optional[_Mapping[str, str]] = ..., min_int8_share: _Optional[float] = ...) -> None: ...

class AdviseReply(_message.Message):
    __slots__ = ("advice", "own_errors")
    class OwnErrorsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: float
        def __init__(self, key: _Optional[str] = ..., value: _Optional[float] = ...) -> None: ...
    ADVICE_FIELD_NUMBER: _ClassVar[int]
    OWN_ERRORS_FIELD_NUMBER: _ClassVar[int]
    advice: _report_pb2.Advice
    own_errors: _containers.ScalarMap[str, float]
    def __init__(self, advice: _Optional[_Union[_report_pb2.Advice, _Mapping]] = ..., own_errors: _Optional[_Mapping[str, float]] = ...) -> None: ...

class ScoreRequest(_message.Message):
    __slots__ = ("module", "examples")
    MODULE_FIELD_NUMBER: _ClassVar[int]
    EXAMPLES_FIELD_NUMBER: _ClassVar[int]
    module: Module
    examples: Examples
    def __init__(self, module: _Optional[_Union[Module, _Mapping]] = ..., examples: _Optional[_Union[Examples, _Mapping]] = ...) -> None: ...

class StageModule(_message.Message):
    __slots__ = ("stage", "module", "signature")
    STAGE_FIELD_NUMBER: _ClassVar[int]
    MODULE_FIELD_NUMBER: _ClassVar[int]
    SIGNATURE_FIELD_NUMBER: _ClassVar[int]
    stage: str
    module: Module
    signature: int
    def __init__(self, stage: _Optional[str] = ..., module: _Optional[_Union[Module, _Mapping]] = ..., signature: _Optional[int] = ...) -> None: ...

class CodegenRequest(_message.Message):
    __slots__ = ("modules", "target", "precision", "options", "only_tunables", "chip", "language", "memo")
    MODULES_FIELD_NUMBER: _ClassVar[int]
    TARGET_FIELD_NUMBER: _ClassVar[int]
    PRECISION_FIELD_NUMBER: _ClassVar[int]
    OPTIONS_FIELD_NUMBER: _ClassVar[int]
    ONLY_TUNABLES_FIELD_NUMBER: _ClassVar[int]
    CHIP_FIELD_NUMBER: _ClassVar[int]
    LANGUAGE_FIELD_NUMBER: _ClassVar[int]
    MEMO_FIELD_NUMBER: _ClassVar[int]
    modules: _containers.RepeatedCompositeFieldContainer[StageModule]
    target: str
    precision: str
    options: CodegenOptions
    only_tunables: bool
    chip: _npu_pb2.Chip
    language: Blob
    memo: bytes
    def __init__(self, modules: _Optional[_Iterable[_Union[StageModule, _Mapping]]] = ..., target: _Optional[str] = ..., precision: _Optional[str] = ..., options: _Optional[_Union[CodegenOptions, _Mapping]] = ..., only_tunables: bool = ..., chip: _Optional[_Union[_npu_pb2.Chip, _Mapping]] = ..., language: _Optional[_Union[Blob, _Mapping]] = ..., memo: _Optional[bytes] = ...) -> None: ...

class KernelUnit(_message.Message):
    __slots__ = ("key", "mlir", "assembly", "object_file", "functions", "slots", "atoms")
    class Function(_message.Message):
        __slots__ = ("name", "tasks", "scratch_bytes", "more_arguments")
        NAME_FIELD_NUMBER: _ClassVar[int]
        TASKS_FIELD_NUMBER: _ClassVar[int]
        SCRATCH_BYTES_FIELD_NUMBER: _ClassVar[int]
        MORE_ARGUMENTS_FIELD_NUMBER: _ClassVar[int]
        name: str
        tasks: str
        scratch_bytes: str
        more_arguments: _containers.RepeatedScalarFieldContainer[str]
        def __init__(self, name: _Optional[str] = ..., tasks: _Optional[str] = ..., scratch_bytes: _Optional[str] = ..., more_arguments: _Optional[_Iterable[str]] = ...) -> None: ...
    KEY_FIELD_NUMBER: _ClassVar[int]
    MLIR_FIELD_NUMBER: _ClassVar[int]
    ASSEMBLY_FIELD_NUMBER: _ClassVar[int]
    OBJECT_FILE_FIELD_NUMBER: _ClassVar[int]
    FUNCTIONS_FIELD_NUMBER: _ClassVar[int]
    SLOTS_FIELD_NUMBER: _ClassVar[int]
    ATOMS_FIELD_NUMBER: _ClassVar[int]
    key: str
    mlir: str
    assembly: str
    object_file: bytes
    functions: _containers.RepeatedCompositeFieldContainer[KernelUnit.Function]
    slots: _containers.RepeatedScalarFieldContainer[str]
    atoms: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, key: _Optional[str] = ..., mlir: _Optional[str] = ..., assembly: _Optional[str] = ..., object_file: _Optional[bytes] = ..., functions: _Optional[_Iterable[_Union[KernelUnit.Function, _Mapping]]] = ..., slots: _Optional[_Iterable[str]] = ..., atoms: _Optional[_Iterable[str]] = ...) -> None: ...

class KernelUnits(_message.Message):
    __slots__ = ("units",)
    UNITS_FIELD_NUMBER: _ClassVar[int]
    units: _containers.RepeatedCompositeFieldContainer[KernelUnit]
    def __init__(self, units: _Optional[_Iterable[_Union[KernelUnit, _Mapping]]] = ...) -> None: ...

class CodegenOptions(_message.Message):
    __slots__ = ("choices", "target_options", "vendor_precision", "ranges", "earlier_units")
    class ChoicesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    class TargetOptionsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    CHOICES_FIELD_NUMBER: _ClassVar[int]
    TARGET_OPTIONS_FIELD_NUMBER: _ClassVar[int]
    VENDOR_PRECISION_FIELD_NUMBER: _ClassVar[int]
    RANGES_FIELD_NUMBER: _ClassVar[int]
    EARLIER_UNITS_FIELD_NUMBER: _ClassVar[int]
    choices: _containers.ScalarMap[str, str]
    target_options: _containers.ScalarMap[str, str]
    vendor_precision: str
    ranges: _containers.RepeatedCompositeFieldContainer[_quantization_pb2.Range]
    earlier_units: _containers.RepeatedCompositeFieldContainer[KernelUnit]
    def __init__(self, choices: _Optional[_Mapping[str, str]] = ..., target_options: _Optional[_Mapping[str, str]] = ..., vendor_precision: _Optional[str] = ..., ranges: _Optional[_Iterable[_Union[_quantization_pb2.Range, _Mapping]]] = ..., earlier_units: _Optional[_Iterable[_Union[KernelUnit, _Mapping]]] = ...) -> None: ...

class Tunable(_message.Message):
    __slots__ = ("key", "candidates", "chosen")
    KEY_FIELD_NUMBER: _ClassVar[int]
    CANDIDATES_FIELD_NUMBER: _ClassVar[int]
    CHOSEN_FIELD_NUMBER: _ClassVar[int]
    key: str
    candidates: _containers.RepeatedScalarFieldContainer[str]
    chosen: str
    def __init__(self, key: _Optional[str] = ..., candidates: _Optional[_Iterable[str]] = ..., chosen: _Optional[str] = ...) -> None: ...

class CodegenReply(_message.Message):
    __slots__ = ("bundle", "manifest", "tunables", "memo")
    BUNDLE_FIELD_NUMBER: _ClassVar[int]
    MANIFEST_FIELD_NUMBER: _ClassVar[int]
    TUNABLES_FIELD_NUMBER: _ClassVar[int]
    MEMO_FIELD_NUMBER: _ClassVar[int]
    bundle: Blob
    manifest: _bundle_pb2.Manifest
    tunables: _containers.RepeatedCompositeFieldContainer[Tunable]
    memo: bytes
    def __init__(self, bundle: _Optional[_Union[Blob, _Mapping]] = ..., manifest: _Optional[_Union[_bundle_pb2.Manifest, _Mapping]] = ..., tunables: _Optional[_Iterable[_Union[Tunable, _Mapping]]] = ..., memo: _Optional[bytes] = ...) -> None: ...

class EvaluateRequest(_message.Message):
    __slots__ = ("bundle", "sample", "examples", "most_examples", "untimed", "other_sizes", "level", "timed_sizes")
    BUNDLE_FIELD_NUMBER: _ClassVar[int]
    SAMPLE_FIELD_NUMBER: _ClassVar[int]
    EXAMPLES_FIELD_NUMBER: _ClassVar[int]
    MOST_EXAMPLES_FIELD_NUMBER: _ClassVar[int]
    UNTIMED_FIELD_NUMBER: _ClassVar[int]
    OTHER_SIZES_FIELD_NUMBER: _ClassVar[int]
    LEVEL_FIELD_NUMBER: _ClassVar[int]
    TIMED_SIZES_FIELD_NUMBER: _ClassVar[int]
    bundle: Blob
    sample: Sample
    examples: Examples
    most_examples: int
    untimed: bool
    other_sizes: _containers.RepeatedCompositeFieldContainer[Sample]
    level: str
    timed_sizes: _containers.RepeatedCompositeFieldContainer[Sample]
    def __init__(self, bundle: _Optional[_Union[Blob, _Mapping]] = ..., sample: _Optional[_Union[Sample, _Mapping]] = ..., examples: _Optional[_Union[Examples, _Mapping]] = ..., most_examples: _Optional[int] = ..., untimed: bool = ..., other_sizes: _Optional[_Iterable[_Union[Sample, _Mapping]]] = ..., level: _Optional[str] = ..., timed_sizes: _Optional[_Iterable[_Union[Sample, _Mapping]]] = ...) -> None: ...

class EvaluateReply(_message.Message):
    __slots__ = ("ran_on", "comparison", "outputs", "layers", "latency_seconds", "device", "accuracy", "can_race", "simulation", "observed", "matched", "language", "level", "sizes")
    RAN_ON_FIELD_NUMBER: _ClassVar[int]
    COMPARISON_FIELD_NUMBER: _ClassVar[int]
    OUTPUTS_FIELD_NUMBER: _ClassVar[int]
    LAYERS_FIELD_NUMBER: _ClassVar[int]
    LATENCY_SECONDS_FIELD_NUMBER: _ClassVar[int]
    DEVICE_FIELD_NUMBER: _ClassVar[int]
    ACCURACY_FIELD_NUMBER: _ClassVar[int]
    CAN_RACE_FIELD_NUMBER: _ClassVar[int]
    SIMULATION_FIELD_NUMBER: _ClassVar[int]
    OBSERVED_FIELD_NUMBER: _ClassVar[int]
    MATCHED_FIELD_NUMBER: _ClassVar[int]
    LANGUAGE_FIELD_NUMBER: _ClassVar[int]
    LEVEL_FIELD_NUMBER: _ClassVar[int]
    SIZES_FIELD_NUMBER: _ClassVar[int]
    ran_on: str
    comparison: _report_pb2.Comparison
    outputs: _containers.RepeatedCompositeFieldContainer[_report_pb2.Difference]
    layers: _containers.RepeatedCompositeFieldContainer[LayerResult]
    latency_seconds: float
    device: str
    accuracy: _report_pb2.Accuracy
    can_race: bool
    simulation: _npu_pb2.Simulation
    observed: Observed
    matched: _containers.RepeatedScalarFieldContainer[bool]
    language: _report_pb2.LanguageReport
    level: str
    sizes: _containers.RepeatedCompositeFieldContainer[_report_pb2.SizeTiming]
    def __init__(self, ran_on: _Optional[str] = ..., comparison: _Optional[_Union[_report_pb2.Comparison, _Mapping]] = ..., outputs: _Optional[_Iterable[_Union[_report_pb2.Difference, _Mapping]]] = ..., layers: _Optional[_Iterable[_Union[LayerResult, _Mapping]]] = ..., latency_seconds: _Optional[float] = ..., device: _Optional[str] = ..., accuracy: _Optional[_Union[_report_pb2.Accuracy, _Mapping]] = ..., can_race: bool = ..., simulation: _Optional[_Union[_npu_pb2.Simulation, _Mapping]] = ..., observed: _Optional[_Union[Observed, _Mapping]] = ..., matched: _Optional[_Iterable[bool]] = ..., language: _Optional[_Union[_report_pb2.LanguageReport, _Mapping]] = ..., level: _Optional[str] = ..., sizes: _Optional[_Iterable[_Union[_report_pb2.SizeTiming, _Mapping]]] = ...) -> None: ...

class RaceRequest(_message.Message):
    __slots__ = ("bundle", "source", "inputs", "source_inputs")
    BUNDLE_FIELD_NUMBER: _ClassVar[int]
    SOURCE_FIELD_NUMBER: _ClassVar[int]
    INPUTS_FIELD_NUMBER: _ClassVar[int]
    SOURCE_INPUTS_FIELD_NUMBER: _ClassVar[int]
    bundle: Blob
    source: SourceModel
    inputs: Blob
    source_inputs: Blob
    def __init__(self, bundle: _Optional[_Union[Blob, _Mapping]] = ..., source: _Optional[_Union[SourceModel, _Mapping]] = ..., inputs: _Optional[_Union[Blob, _Mapping]] = ..., source_inputs: _Optional[_Union[Blob, _Mapping]] = ...) -> None: ...

class MeasureRequest(_message.Message):
    __slots__ = ("bundle", "baseline", "inputs", "examples", "max_slowdown", "max_seconds")
    BUNDLE_FIELD_NUMBER: _ClassVar[int]
    BASELINE_FIELD_NUMBER: _ClassVar[int]
    INPUTS_FIELD_NUMBER: _ClassVar[int]
    EXAMPLES_FIELD_NUMBER: _ClassVar[int]
    MAX_SLOWDOWN_FIELD_NUMBER: _ClassVar[int]
    MAX_SECONDS_FIELD_NUMBER: _ClassVar[int]
    bundle: Blob
    baseline: Blob
    inputs: _containers.RepeatedCompositeFieldContainer[Blob]
    examples: Examples
    max_slowdown: float
    max_seconds: float
    def __init__(self, bundle: _Optional[_Union[Blob, _Mapping]] = ..., baseline: _Optional[_Union[Blob, _Mapping]] = ..., inputs: _Optional[_Iterable[_Union[Blob, _Mapping]]] = ..., examples: _Optional[_Union[Examples, _Mapping]] = ..., max_slowdown: _Optional[float] = ..., max_seconds: _Optional[float] = ...) -> None: ...

class MeasureReply(_message.Message):
    __slots__ = ("baseline", "seconds", "detail")
    BASELINE_FIELD_NUMBER: _ClassVar[int]
    SECONDS_FIELD_NUMBER: _ClassVar[int]
    DETAIL_FIELD_NUMBER: _ClassVar[int]
    baseline: _report_pb2.Baseline
    seconds: float
    detail: str
    def __init__(self, baseline: _Optional[_Union[_report_pb2.Baseline, _Mapping]] = ..., seconds: _Optional[float] = ..., detail: _Optional[str] = ...) -> None: ...

class TuneRequest(_message.Message):
    __slots__ = ("baseline", "candidate", "sample")
    BASELINE_FIELD_NUMBER: _ClassVar[int]
    CANDIDATE_FIELD_NUMBER: _ClassVar[int]
    SAMPLE_FIELD_NUMBER: _ClassVar[int]
    baseline: Blob
    candidate: Blob
    sample: Sample
    def __init__(self, baseline: _Optional[_Union[Blob, _Mapping]] = ..., candidate: _Optional[_Union[Blob, _Mapping]] = ..., sample: _Optional[_Union[Sample, _Mapping]] = ...) -> None: ...

class TuneReply(_message.Message):
    __slots__ = ("comparison", "ratios", "device")
    class RatiosEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: float
        def __init__(self, key: _Optional[str] = ..., value: _Optional[float] = ...) -> None: ...
    COMPARISON_FIELD_NUMBER: _ClassVar[int]
    RATIOS_FIELD_NUMBER: _ClassVar[int]
    DEVICE_FIELD_NUMBER: _ClassVar[int]
    comparison: _report_pb2.Comparison
    ratios: _containers.ScalarMap[str, float]
    device: str
    def __init__(self, comparison: _Optional[_Union[_report_pb2.Comparison, _Mapping]] = ..., ratios: _Optional[_Mapping[str, float]] = ..., device: _Optional[str] = ...) -> None: ...

class LayerResult(_message.Message):
    __slots__ = ("error", "seconds")
    ERROR_FIELD_NUMBER: _ClassVar[int]
    SECONDS_FIELD_NUMBER: _ClassVar[int]
    error: float
    seconds: float
    def __init__(self, error: _Optional[float] = ..., seconds: _Optional[float] = ...) -> None: ...

class RunRequest(_message.Message):
    __slots__ = ("bundle", "inputs")
    BUNDLE_FIELD_NUMBER: _ClassVar[int]
    INPUTS_FIELD_NUMBER: _ClassVar[int]
    bundle: Blob
    inputs: Blob
    def __init__(self, bundle: _Optional[_Union[Blob, _Mapping]] = ..., inputs: _Optional[_Union[Blob, _Mapping]] = ...) -> None: ...

class RunReply(_message.Message):
    __slots__ = ("outputs", "latency_seconds", "device", "ran_on")
    OUTPUTS_FIELD_NUMBER: _ClassVar[int]
    LATENCY_SECONDS_FIELD_NUMBER: _ClassVar[int]
    DEVICE_FIELD_NUMBER: _ClassVar[int]
    RAN_ON_FIELD_NUMBER: _ClassVar[int]
    outputs: Blob
    latency_seconds: float
    device: str
    ran_on: str
    def __init__(self, outputs: _Optional[_Union[Blob, _Mapping]] = ..., latency_seconds: _Optional[float] = ..., device: _Optional[str] = ..., ran_on: _Optional[str] = ...) -> None: ...

class Call(_message.Message):
    __slots__ = ("stage", "request", "job", "team")
    STAGE_FIELD_NUMBER: _ClassVar[int]
    REQUEST_FIELD_NUMBER: _ClassVar[int]
    JOB_FIELD_NUMBER: _ClassVar[int]
    TEAM_FIELD_NUMBER: _ClassVar[int]
    stage: str
    request: bytes
    job: str
    team: str
    def __init__(self, stage: _Optional[str] = ..., request: _Optional[bytes] = ..., job: _Optional[str] = ..., team: _Optional[str] = ...) -> None: ...

class ChildCall(_message.Message):
    __slots__ = ("call", "blob_folder", "lock_file")
    CALL_FIELD_NUMBER: _ClassVar[int]
    BLOB_FOLDER_FIELD_NUMBER: _ClassVar[int]
    LOCK_FILE_FIELD_NUMBER: _ClassVar[int]
    call: Call
    blob_folder: str
    lock_file: str
    def __init__(self, call: _Optional[_Union[Call, _Mapping]] = ..., blob_folder: _Optional[str] = ..., lock_file: _Optional[str] = ...) -> None: ...

class Outcome(_message.Message):
    __slots__ = ("reply", "failure")
    REPLY_FIELD_NUMBER: _ClassVar[int]
    FAILURE_FIELD_NUMBER: _ClassVar[int]
    reply: bytes
    failure: Failure
    def __init__(self, reply: _Optional[bytes] = ..., failure: _Optional[_Union[Failure, _Mapping]] = ...) -> None: ...

class Failure(_message.Message):
    __slots__ = ("kind", "message")
    class Kind(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        INTERNAL: _ClassVar[Failure.Kind]
        INPUT: _ClassVar[Failure.Kind]
        UNSUPPORTED: _ClassVar[Failure.Kind]
        LOST_BLOB: _ClassVar[Failure.Kind]
        CRASH: _ClassVar[Failure.Kind]
        TIME_LIMIT: _ClassVar[Failure.Kind]
        INTERRUPTED: _ClassVar[Failure.Kind]
    INTERNAL: Failure.Kind
    INPUT: Failure.Kind
    UNSUPPORTED: Failure.Kind
    LOST_BLOB: Failure.Kind
    CRASH: Failure.Kind
    TIME_LIMIT: Failure.Kind
    INTERRUPTED: Failure.Kind
    KIND_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    kind: Failure.Kind
    message: str
    def __init__(self, kind: _Optional[_Union[Failure.Kind, str]] = ..., message: _Optional[str] = ...) -> None: ...
