"""Values that can be saved: JSON for their structure, safetensors for their arrays, never code."""

from typing import Annotated, Any

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray
from pydantic import (
    BaseModel,
    ConfigDict,
    PlainSerializer,
    PlainValidator,
    SerializationInfo,
    ValidationInfo,
)


def _set_aside(array: NDArray[Any], info: SerializationInfo) -> str:
    arrays = info.context
    assert arrays is not None, "a record with arrays is written by `pack`"
    name = str(len(arrays))
    arrays[name] = np.require(array, requirements="C")
    return name


def _take_back(value: object, info: ValidationInfo) -> NDArray[Any]:
    array = (info.context or {}).get(value) if isinstance(value, str) else value
    if not isinstance(array, np.ndarray):
        raise ValueError(f"expected an array, got {value!r}")
    return array


type Array = Annotated[NDArray[Any], PlainValidator(_take_back), PlainSerializer(_set_aside)]
type Arrays = dict[str, Array]


class Record(BaseModel):
    """An immutable value whose fields are JSON values, arrays and other records."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True, ser_json_inf_nan="constants")


def pack(record: Record) -> tuple[bytes, bytes]:
    """A record as (JSON, safetensors)."""
    arrays: Arrays = {}
    structure = record.model_dump_json(context=arrays, indent=1)
    return structure.encode(), safetensors.numpy.save(arrays)


def unpack[AnyRecord: Record](kind: type[AnyRecord], structure: bytes, arrays: bytes) -> AnyRecord:
    return kind.model_validate_json(structure, context=safetensors.numpy.load(arrays))
