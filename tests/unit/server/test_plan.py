"""The supervisor's decisions, as a table."""

import pytest

from boxcar.processes.child import ChildStatus
from boxcar.server.plan import MAX_FAILED_REPAIRS, MAX_REPAIRS, Change, Model, Observed, decide
from boxcar.server.specs import Spec

NOW = 100
V1, V2 = Spec("live", "m", 1), Spec("live", "m", 2)
STAGED, OWN = Spec("staged", "m", 2), Spec("own", "m")
LATER, PAST = NOW + 1, NOW - 1
UP = {"Triton": ChildStatus("up")}


def serving(spec=V1, **more):
    return Model(**{"served": spec, "tried": spec} | more)


def kinds(seen):
    return " ".join(action.kind for action in decide(seen))


ONE_MODEL = {
    "all is well": (V1, serving(), ""),
    "a new detector": (V1, Model(), "prepare"),
    "a new version": (V2, serving(), "prepare"),
    "it is being prepared": (V2, serving(tried=V2, is_preparing=True), ""),
    "a newer one waits for that": (V2, Model(tried=V1, is_preparing=True), ""),
    "it is prepared": (V2, serving(tried=V2, prepared=V2), "switch"),
    "it was prepared, and then rolled back": (V1, serving(tried=V2, prepared=V2), "prepare"),
    "it failed, and is not tried again": (V2, serving(tried=V2), ""),
    "it failed, and its files changed": (V2._replace(stamp=(1,)), serving(tried=V2), "prepare"),
    "a switch is under way": (V2, serving(tried=V2, change=Change("switch", LATER)), ""),
    "a switch is late": (V2, serving(tried=V2, change=Change("switch", PAST)), "abort"),
    "an abort is under way": (V2, serving(tried=V2, change=Change("switch", LATER, True)), ""),
    "an abort is late": (V2, serving(tried=V2, change=Change("switch", PAST, True)), "restart"),
    "it was removed": (None, serving(), "unload"),
    "it was removed while it switched": (None, serving(change=Change("switch", LATER)), ""),
    "it was removed while it was prepared": (None, Model(tried=V1, is_preparing=True), ""),
    "it has been unloaded": (None, Model(tried=V1), "forget"),
    "a step died": (V1, serving(fault="died"), "repair"),
    "a repair is under way": (V1, serving(fault="died", change=Change("repair", LATER)), ""),
    "a repair hangs": (V1, serving(fault="died", change=Change("repair", PAST)), "abort"),
    "a repair failed once": (V1, serving(fault="died", failed_repairs=1), "repair"),
    "repairs fail": (V1, serving(fault="died", failed_repairs=MAX_FAILED_REPAIRS), "restart"),
    "repairs of a staged version fail": (
        STAGED, serving(STAGED, fault="died", failed_repairs=MAX_FAILED_REPAIRS), "unload"
    ),
    "repairs of an own model fail": (
        OWN, serving(OWN, fault="died", failed_repairs=MAX_FAILED_REPAIRS), "unload"
    ),
    "a repair comes before a switch": (V2, serving(tried=V2, prepared=V2, fault="died"), "repair"),
    "a step died during a switch": (
        V2, serving(tried=V2, fault="died", change=Change("switch", LATER)), "abort"
    ),
    "a step died during a long preparation": (
        V2, serving(tried=V2, is_preparing=True, fault="died"), "repair"
    ),
    "a broken one was removed": (None, serving(fault="died"), "unload"),
    "shared memory is short": (V1, serving(is_bloated=True), "reload"),
    "a canary is due": (V1, serving(needs_check=True), "check"),
}  # fmt: skip


@pytest.mark.parametrize(("spec", "model", "expected"), ONE_MODEL.values(), ids=ONE_MODEL)
def test_one_model(spec, model, expected):
    seen = Observed(NOW, UP, {"m": spec} if spec else {}, {"m": model}, takes_own_models=True)
    assert kinds(seen) == expected


ONE_CHILD = {
    "it serves": (ChildStatus("up"), ""),
    "it is starting": (ChildStatus("starting"), ""),
    "it exited": (ChildStatus("up", "exited"), "restart"),
    "its first start fails": (ChildStatus("starting", "exited", has_served=False), "give_up"),
    "a later start fails": (ChildStatus("starting", "exited"), "restart"),
    "it has just died": (ChildStatus("down", "exited", NOW), "start"),
    "a start has just failed": (ChildStatus("down", "exited", NOW, 1), ""),
    "the back-off is over": (ChildStatus("down", "x", NOW - 8, 4, ends_server=True), "start"),
    "five starts failed": (ChildStatus("down", "x", NOW, 5, ends_server=True), "give_up"),
    "the server goes on without it": (ChildStatus("down", "x", NOW - 7, 50), ""),
    "and tries it again": (ChildStatus("down", "x", NOW - 8, 50), "start"),
}


@pytest.mark.parametrize("name", ["Triton", "the gateway"])
@pytest.mark.parametrize(("child", "expected"), ONE_CHILD.values(), ids=ONE_CHILD)
def test_one_child(name, child, expected):
    assert kinds(Observed(NOW, {name: child})) == expected


def test_no_model_is_changed_on_a_triton_that_has_exited():
    models = {"m": Model(tried=STAGED, change=Change("unload", LATER))}
    seen = Observed(NOW, {"Triton": ChildStatus("up", "exited")}, {"m": V1, "n": V1}, models)
    assert kinds(seen) == "restart"


@pytest.mark.parametrize(("fault", "expected"), [(None, ""), ("died", "restart")])
def test_after_many_repairs_one_more_restarts_triton(fault, expected):
    seen = Observed(NOW, UP, {"m": V1}, {"m": serving(fault=fault)}, MAX_REPAIRS)
    assert kinds(seen) == expected


def test_a_first_own_model_restarts_triton_with_the_flags_that_it_needs():
    assert kinds(Observed(NOW, UP, {"m": OWN})) == "restart"


def test_one_change_holds_up_no_other():
    children = UP | {"the ingress": ChildStatus("up", "it hung")}
    models = {"a": serving(tried=V2, change=Change("switch", LATER)), "b": serving(fault="died")}
    actions = decide(Observed(NOW, children, {"a": V2, "b": V1, "c": V1}, models))
    expected = [("restart", "the ingress"), ("repair", "b"), ("prepare", "c")]
    assert [action[:2] for action in actions] == expected
