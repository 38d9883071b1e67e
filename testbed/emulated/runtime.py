"""Stand-ins for `torch.cuda`. They cannot be taken back, so an emulated card needs a process of its own."""

import threading
import time
from contextlib import nullcontext
from functools import partial
from types import SimpleNamespace

import torch

from testbed.emulated.autograd import run_backward
from testbed.emulated.tensors import CUDA, CudaTensor


def stand_in_for_cuda(card):
    class Stream:
        device = CUDA

        def __init__(self, *args, **kwargs):
            pass

        def wait_stream(self, other):
            pass

        def wait_event(self, event):
            pass

        def record_event(self, event=None):
            event = event or Event()
            event.record()
            return event

        def synchronize(self):
            card.wait("Stream.synchronize")

    class Event:
        def __init__(self, *args, **kwargs):
            self.time = None

        def record(self, stream=None):
            self.time = time.perf_counter()

        def wait(self, stream=None):
            pass

        def query(self):
            return True

        def synchronize(self):
            card.wait("Event.synchronize")

        def elapsed_time(self, end):
            return 1000 * (end.time - self.time)

    class Device(nullcontext):
        pass

    major, minor = divmod(card.chip, 10)
    properties = SimpleNamespace(name="emulated card", major=major, minor=minor, total_memory=card.free_bytes)
    answers = {
        "_lazy_init": None,
        "set_device": None,
        "empty_cache": None,
        "is_available": True,
        "is_bf16_supported": True,
        "device_count": 1,
        "current_device": 0,
        "memory_allocated": 0,
        "memory_reserved": 0,
        "get_device_name": properties.name,
        "get_device_capability": (major, minor),
        "get_device_properties": properties,
        "current_stream": Stream(),
        "default_stream": Stream(),
        "get_rng_state": torch.zeros(16, dtype=torch.uint8),
        "set_rng_state": None,
    }
    for name, answer in answers.items():
        setattr(torch.cuda, name, lambda *args, answer=answer, **kwargs: answer)
    torch.cuda.mem_get_info = lambda device=None: (card.free_bytes, card.free_bytes)
    torch.cuda.is_current_stream_capturing = lambda: card.graph is not None
    torch.cuda.synchronize = lambda device=None: card.wait("synchronize")
    torch.cuda.Stream = Stream
    torch.cuda.Event = Event
    torch.cuda.stream = nullcontext
    torch.cuda.device = Device

    torch._C._ensureCUDADeviceGuardSet()
    # Then `torch.tensor(data, device="cuda")` is made on the host and copied, as it really is.
    torch._C._set_only_lift_cpu_tensors(True)
    # Assigning to a parameter's `data` would leave a plain tensor with no twin.
    torch.__future__.set_overwrite_module_params_on_conversion(True)
    torch.autograd._engine_run_backward = partial(_run_backward, torch.autograd._engine_run_backward)
    # These would ask the driver which of their kernels to take.
    torch.backends.cudnn.enabled = False
    torch.backends.cuda.enable_flash_sdp(False)
    torch.backends.cuda.enable_mem_efficient_sdp(False)
    torch.backends.cuda.enable_cudnn_sdp(False)
    _watch_new_threads(card)


def _run_backward(engine, roots, *args, **kwargs):
    return (run_backward if isinstance(roots[0], CudaTensor) else engine)(roots, *args, **kwargs)


def _watch_new_threads(card):
    run = threading.Thread.run

    def run_watched(thread):
        torch._C._push_on_torch_dispatch_stack(card)
        torch._C._set_only_lift_cpu_tensors(True)
        run(thread)

    threading.Thread.run = run_watched
