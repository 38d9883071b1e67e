"""Compiling needs a process without the interpreter. `python -m benchmarks kernels` tries every tile."""

import json
import os

import pytest

from benchmarks.gpu.kernels import SHARED_KB
from testbed.hazards import count_hazards
from tests.helpers import python

pytestmark = pytest.mark.slow

PROGRAM = """
import json
from benchmarks.gpu.kernels import DEEP_SIZES, DEFAULT_SIZES, launches_of
from testbed.machine_code import compile_for, needs_of
from lasc_torch.backends.triton import BACKEND

def compiled(chip, ops, sizes=DEFAULT_SIZES, precision="float32", place=-1, **changes):
    found = {}
    for launch in launches_of(chip, ops, sizes, precision):
        name = launch.kernel.__name__
        if name not in found:
            tile = launch.tiles[place]._replace(**changes) if launch.tiles else None
            code = compile_for(chip, launch, tile)
            found[name] = needs_of(code)._asdict() | {"dots": code.asm["ttgir"].count("tt.dot ")}
    return found

print(json.dumps({
    **{each: compiled(90, BACKEND.entries, precision=each) for each in ("float32", "bfloat16")},
    "hopper's tf32": compiled(90, BACKEND.entries, precision="tf32"),
    **{str(chip): compiled(chip, ["pool_moments"]) for chip in (75, 80, 100, 120)},
    "deep": compiled(86, ["pool_moments"], DEEP_SIZES),
    "tf32": compiled(80, ["pool_moments"], precision="tf32", depth=16),
    "crowded": compiled(80, ["search_centers"], place=0, warps=8),
}))
"""


@pytest.fixture(scope="module")
def compiled():
    environment = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    return json.loads(python("-c", PROGRAM, env=environment))


@pytest.mark.parametrize("precision", ["float32", "hopper's tf32", "bfloat16"])
def test_every_kernel_compiles_without_spills_hazards_or_repeated_products(precision, compiled):
    assert len(compiled[precision]) == 27
    for name, needs in compiled[precision].items():
        assert (needs["spilled_bytes"], needs["hazards"]) == (0, 0), name
        assert needs["products"] <= 1.1, name


@pytest.mark.parametrize(("pending", "hazards"), [(0, 0), (1, 1)])
def test_a_write_to_a_product_in_flight_is_noticed_across_a_loop_s_end(pending, hazards):
    listing = f"""
.L_x_0:
        /*0000*/ LDS.64 R6, [R2] ;
        /*0010*/ HGMMA.64x64x8.F32.TF32 R24, R4, gdesc[UR4], R24, gsb0 ;
        /*0020*/ STS [R2], R4 ;
        /*0030*/ WARPGROUP.DEPBAR.LE gsb0, {pending:#x} ;
        /*0040*/ @P0 BRA `(.L_x_0) ;
        /*0050*/ EXIT ;
"""
    assert count_hazards(listing) == hazards


@pytest.mark.parametrize(
    ("chip", "tensor_cores"), [(75, "none"), (80, "mma"), (100, "tcgen05"), (120, "mma")]
)
def test_each_family_of_chips_takes_its_own_instructions(chip, tensor_cores, compiled):
    needs = compiled[str(chip)]["moments_kernel"]
    assert needs["tensor_cores"] == tensor_cores
    assert needs["spilled_bytes"] == 0
    assert needs["products"] <= 1.1
    assert needs["shared_bytes"] <= 1024 * SHARED_KB[chip]


def test_the_widest_subspaces_fit_the_least_shared_memory(compiled):
    assert compiled["deep"]["moments_kernel"]["shared_bytes"] <= 1024 * SHARED_KB[86]


def test_tf32_takes_one_product_where_float32_takes_three(compiled):
    assert compiled["80"]["moments_kernel"]["dots"] == 3 * compiled["tf32"]["moments_kernel"]["dots"] > 0


def test_repeated_products_are_noticed(compiled):
    assert compiled["crowded"]["center_search_kernel"]["products"] == 2
