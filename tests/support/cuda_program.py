"""Takes GIB of the first card that CUDA shows, prints its UUID, and then works or sleeps until its input ends.

    python cuda_program.py GIB work|sleep

It needs only NVIDIA's driver.
"""

import ctypes
import select
import sys
import uuid

cuda = ctypes.CDLL("libcuda.so.1")


def call(name, *arguments):
    if status := getattr(cuda, name)(*arguments):
        sys.exit(f"{name} failed with {status}")


size = int(float(sys.argv[1]) * 2**30)
card, context, memory, card_id = ctypes.c_int(), ctypes.c_void_p(), ctypes.c_uint64(), ctypes.create_string_buffer(16)
call("cuInit", 0)
call("cuDeviceGet", ctypes.byref(card), 0)
call("cuDeviceGetUuid", card_id, card)
call("cuDevicePrimaryCtxRetain", ctypes.byref(context), card)
call("cuCtxSetCurrent", context)
call("cuMemAlloc_v2", ctypes.byref(memory), ctypes.c_size_t(size))
print(f"GPU-{uuid.UUID(bytes=card_id.raw)}", flush=True)
while not select.select([sys.stdin], [], [], 0 if sys.argv[2] == "work" else None)[0]:
    for _ in range(50):
        call("cuMemsetD32_v2", memory, 7, ctypes.c_size_t(size // 4))
    call("cuCtxSynchronize")
