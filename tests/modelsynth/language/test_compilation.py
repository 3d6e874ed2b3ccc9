"""The semantics of model files, and the errors for invalid ones."""

import math
import os

import pytest

import modelsynth
from tests.modelsynth import helpers
from tests.modelsynth.helpers import FLY_PATH, load_component, load_text, write_file


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        ("1 + 2 * 3 - 4 / 8", 6.5),
        ("10 - 3 - 2", 5),
        ("-2 ** 2", -4.0),
        ("2 ** 3 ** 2", 512.0),
        ("-7 % 3", 2),
        ("1 if 2 < 1 else 2 if not false else 3", 2),
        ("true or 1 / 0 > 0", True),
        ("false and true or true", True),
        ('[1, [2.5, "a # b"],][1]', (2.5, "a # b")),
        ("min([3, 1]) + max(1, 5, 2) + argmax([1, 9, 9])", 7),
        ("put(repeat(0, 3), 1.0, inf)", (0, math.inf, 0)),
    ],
)
def test_expression_evaluates_to_expected_value(tmp_path, expression, value):
    actual = load_component(tmp_path, f"state x = {expression}").initial["x"]
    assert (actual, type(actual)) == (value, type(value))


COMPONENT_A = "component A { input i state x = 0 }\n"
PROCESS_TEMPLATE = "component M { input i state x = 0 process p { %s } }"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("component M { state x = ^$ }", "unexpected character '\\$'"),
        ("component M { state x ^1 }", "expected '='"),
        ("component M { state ^step = 1 }", "keyword 'step'"),
        ("component M { state x = 1 + ^}", "expected a value"),
        ("component M { state speed = 1, y = ^sped }", "Did you mean 'speed'"),
        ("component M { state x = ^y, y = 1 }", "unknown name 'y'"),
        ("component M { state x = 1, ^x = 2 }", "duplicate name"),
        ("component M { state ^time = 1 }", "reserved name"),
        ("component M { state x = ^sqrt(1, 2) }", r"does not match sqrt\(x\)"),
        ("component M { state x = 1 ^/ 0 }", "division by zero"),
        ("component M { state x = [1] ^* 2 }", "must be numbers"),
        ("component M { state x = [1]^[-1] }", "index -1 is invalid"),
        ("component M { state x = 9 ** 9 ^** 999 }", "OverflowError"),
        ('component M { state x = ^eval("1") }', "unknown method 'eval'"),
        ('component M { state x = ^__import__("os") }', "unknown method"),
        ("component M { input ^i }", "input i is not wired"),
        ('import ^"missing.lccd"', "cannot import .*No such file"),
        ('import ^"notes.txt"', "ends in .lccd"),
        (PROCESS_TEMPLATE % "slow a { ^i = 1 }", "is an input"),
        (PROCESS_TEMPLATE % "slow a { ^y = 1 }", "unknown state 'y'"),
        (PROCESS_TEMPLATE % "slow a { let ^x = 1 }", "duplicate name"),
        (PROCESS_TEMPLATE % "slow a fast b { x = ^dt } b -> a", "slow elements only"),
        (PROCESS_TEMPLATE % "slow a a -> ^b", "unknown element 'b'"),
        (PROCESS_TEMPLATE % "slow a a -> a at 1 ^a -> a at 2", "duplicate switch"),
        (PROCESS_TEMPLATE % "slow a fast ^b a -> b at 1", "reachable from the fast element 'b'"),
        (
            PROCESS_TEMPLATE % "slow a fast ^b fast c b -> c c -> b",
            "reachable from the fast element 'b'",
        ),
        ("complex M { part a: ^Missing }", "unknown component"),
        ("complex M { part m: ^M }", "cannot contain itself"),
        (COMPONENT_A + "complex M { part ^a: A }", "a.i is not wired"),
        (
            COMPONENT_A + "complex M { part ^a: A[2] wire a[0].x -> a[0].i }",
            r"a\[1\].i is not wired",
        ),
        (COMPONENT_A + "complex M { part a: A wire a.x -> a.i wire a.x -> ^a.i }", "wired twice"),
        (COMPONENT_A + "complex M { part a: A wire a.^y -> a.i }", "unknown state 'y'"),
        (COMPONENT_A + "complex M { part a: A wire a.x -> a.^x }", "unknown input 'x'"),
        (
            COMPONENT_A + "complex M { part a: A[2] wire ^a[index + 1].x -> a[*].i }",
            "index 2 is invalid",
        ),
        (COMPONENT_A + "complex M { part a: A[2] wire ^a.x -> a[*].i }", "part array"),
        (COMPONENT_A + "complex M { part a: A[^2.5] }", "non-negative integer"),
        (COMPONENT_A + "complex M { part ^a: A[1e12] }", "at most 200,000"),
        (COMPONENT_A + "complex M { part a: A(^i = 1) }", "Only a state"),
    ],
)
def test_error_reports_source_location(tmp_path, text, message):
    """The error must point at the ^."""
    before = text[: text.index("^")]
    location = f"model.lccd:{before.count('\n') + 1}:{len(before.split('\n')[-1]) + 1}: "
    with pytest.raises(modelsynth.ModelError, match=location + ".*" + message):
        load_text(tmp_path, text.replace("^", "") + "\nmodel M step 1")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "`model` line is missing"),
        ("component M {", "ends too early"),
        ("component M {} model M step 0", "above 0"),
        ("component M { state x = " + "-" * 5000 + "1 } model M step 1", "nested too deeply"),
    ],
    ids=["empty", "truncated", "step", "deep"],
)
def test_invalid_file_is_rejected(tmp_path, text, message):
    with pytest.raises(modelsynth.ModelError, match=message):
        load_text(tmp_path, text)


def test_imports_are_relative_and_read_once(tmp_path):
    (tmp_path / "parts").mkdir()
    write_file(tmp_path, 'import "b.lccd" complex A { part b: B } model A step 9', "parts/a.lccd")
    write_file(tmp_path, 'import "../model.lccd" component B { state x = 7 }', "parts/b.lccd")
    text = 'import "parts/a.lccd" import "parts/b.lccd" complex M { part a: A } model M step 1'
    model = load_text(tmp_path, text)
    assert (model.initial, model.step) == ({"a.b.x": 7}, 1)
    write_file(tmp_path, "\n\ncomponent B { state x = y }", "parts/b.lccd")
    with pytest.raises(modelsynth.ModelError, match=r"b\.lccd:3:25"):
        load_text(tmp_path, text)


def test_bom_and_crlf_are_accepted(tmp_path):
    text = FLY_PATH.read_text().replace("\n", "\r\n").replace("    ", "\t")
    (tmp_path / "fly.lccd").write_bytes(text.encode("utf-8-sig"))
    histories = [modelsynth.load(file).run(3) for file in (FLY_PATH, tmp_path / "fly.lccd")]
    assert histories[0].to_dict() == histories[1].to_dict()


def test_initial_overrides_propagate_to_derived_states(tmp_path):
    text = """component A { state x = 1, y = 2 * x }
              complex M { state n = 1 part a: A[n](x = n + index) } model M step 1"""
    assert load_text(tmp_path, text, initial={"n": 2, "a[0].x": 0}).initial == {
        **{"n": 2, "a[0].x": 0, "a[0].y": 0},
        **{"a[1].x": 3, "a[1].y": 6},
    }
    with pytest.raises(modelsynth.ModelError, match=r"Did you mean 'a\[0\].x'"):
        load_text(tmp_path, text, initial={"a[1].x": 0})


def test_module_exports_only_marked_methods(tmp_path):
    assert load_component(tmp_path, "state x = apply_drift(0, 0, 2)", methods=helpers).initial == {
        "x": 2
    }
    with pytest.raises(modelsynth.ModelError, match="unknown method 'wait_until'"):
        load_component(tmp_path, "state x = wait_until(1)", methods=helpers)
    with pytest.raises(modelsynth.ModelError, match="os has no methods"):
        load_component(tmp_path, "state x = getpid()", methods=[os])


def test_explicit_methods_shadow_standard_methods_and_conflict_with_each_other(tmp_path):
    def log(x):
        return math.log10(x)

    def apply_drift(x, forcing, dt):
        return x

    assert load_component(tmp_path, "state x = log(100)", methods=[log]).initial == {"x": 2}
    with pytest.raises(modelsynth.ModelError, match="different methods named 'apply_drift'"):
        load_component(tmp_path, "state x = apply_drift(0, 0, 1)", methods=[helpers, apply_drift])
