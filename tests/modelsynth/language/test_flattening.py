"""Flattening gives the same model for any nesting of the parts."""

import random

import numpy as np
import pytest

from tests.modelsynth.helpers import load_text

CELL_COMPONENT = """
component Cell {
    input a, b
    state seed = 0, x = 1.0, kick = 0.0, wait = 0.0
    process flow { slow on { x = x + dt * (sin(a) - x * cos(b) ** 2 + kick) } }
    process kicks {
        fast kicking { kick, seed = normal(seed, a, 1)  wait, seed = exponential(seed, 1) }
        slow calm
        kicking -> calm
        calm -> kicking after wait
    }
}
"""


def build_nested_complex(cells, sources, rng, definitions):
    """Define a random tree of complexes. Return its name, and the paths of cells and inputs.

    A wire is declared in a complex that contains both its endpoints. An unwired input is wired
    from outside by its path, or through an input of the complex.
    """
    if len(cells) == 1 and rng.random() < 0.6:
        (cell,) = cells
        return (
            f"Cell(seed = {cell})",
            {cell: ""},
            {(cell, input_name): input_name for input_name in "ab"},
        )
    lines = []
    paths = {}
    inputs = {}
    groups = np.array_split(cells, rng.randint(1, min(len(cells), 3)))
    for number, group in enumerate(groups):
        kind, inner, unwired_inputs = build_nested_complex(
            group.tolist(), sources, rng, definitions
        )
        lines.append(f"part p{number}: {kind}")
        paths |= {cell: f"p{number}.{path}" for cell, path in inner.items()}
        inputs |= {key: f"p{number}.{path}" for key, path in unwired_inputs.items()}
    for (cell, input_name), path in list(inputs.items()):
        if sources[cell, input_name] in paths and rng.random() < 0.7:
            lines.append(
                f"wire {paths[sources[cell, input_name]]}x -> {inputs.pop((cell, input_name))}"
            )
        elif rng.random() < 0.5:
            inputs[cell, input_name] = f"{input_name}{cell}"
            lines.append(f"input {input_name}{cell} wire {input_name}{cell} -> {path}")
    rng.shuffle(lines)
    definitions.append(f"complex N{len(definitions)} {{ {' '.join(lines)} }}")
    return f"N{len(definitions) - 1}", paths, inputs


@pytest.mark.parametrize("seed", range(25))
def test_nested_complex_matches_flat_model(tmp_path, seed):
    rng = random.Random(seed)
    cells = list(range(rng.randint(2, 9)))
    sources = {(cell, input_name): rng.choice(cells) for cell in cells for input_name in "ab"}
    flat = [f"part c{cell}: Cell(seed = {cell})" for cell in cells]
    flat += [
        f"wire c{source}.x -> c{cell}.{input_name}"
        for (cell, input_name), source in sources.items()
    ]

    definitions = []
    kind, paths, inputs = build_nested_complex(
        rng.sample(cells, len(cells)), sources, rng, definitions
    )
    top = [f"part top: {kind}"]
    top += [f"wire top.{paths[sources[key]]}x -> top.{path}" for key, path in inputs.items()]

    def run_complex(lines, *names):
        root = f"complex M {{ {' '.join(lines)} }} model M step 0.3"
        text = " ".join([CELL_COMPONENT, *definitions, root])
        return load_text(tmp_path, text).run(4).frame(*names).to_numpy(float)

    flat_values = run_complex(flat, *(f"c{cell}.*" for cell in cells))
    assert len(flat_values) > 20
    np.testing.assert_array_equal(
        run_complex(top, *(f"top.{paths[cell]}*" for cell in cells)), flat_values
    )


def test_nesting_depth_is_unlimited(tmp_path):
    levels = [f"complex L{n + 1} {{ input i part p: L{n} wire i -> p.i }}" for n in range(1500)]
    text = f"""component L0 {{ input i state x = 0 process p {{ slow on {{ x = i }} }} }}
        {" ".join(levels)} complex M {{ state s = 7 part p: L1500 wire s -> p.i }} model M step 1"""
    assert load_text(tmp_path, text).run(1).characteristics["p." * 1501 + "x"] == 7


def test_heat_equation_on_ring_matches_matrix_power(tmp_path):
    text = """component Cell {
            input left, right state heat = 0
            process p { slow on { heat = heat + dt * (left + right - 2 * heat) } }
        }
        complex Ring {
            state n = 7
            part cells: Cell[n](heat = index ** 2)
            wire cells[(index - 1) % n].heat -> cells[*].left
            wire cells[(index + 1) % n].heat -> cells[*].right
        }
        model Ring step 0.1"""
    identity = np.eye(7)
    transition = identity + 0.1 * (
        np.roll(identity, 1, 0) + np.roll(identity, -1, 0) - 2 * identity
    )
    final_values = load_text(tmp_path, text).run(2).frame("cells[*].heat").iloc[-1, 1:]
    np.testing.assert_allclose(
        final_values, np.linalg.matrix_power(transition, 20) @ np.arange(7) ** 2
    )
