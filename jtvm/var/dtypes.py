"""The dtypes by their public names."""

from jtvm.var.nano_string import BY_NAME

bool = BY_NAME["bool"]
int8 = BY_NAME["int8"]
int16 = BY_NAME["int16"]
int32 = int = BY_NAME["int32"]
int64 = BY_NAME["int64"]
uint8 = BY_NAME["uint8"]
uint16 = BY_NAME["uint16"]
uint32 = BY_NAME["uint32"]
uint64 = BY_NAME["uint64"]
bfloat16 = BY_NAME["bfloat16"]
float16 = half = BY_NAME["float16"]
float32 = float = BY_NAME["float32"]
float64 = double = BY_NAME["float64"]
