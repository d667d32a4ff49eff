"""The rule of fit and the tables behind it."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ongpu.catalog import cards, cuda, drivers, libraries
from ongpu.model.fit import RUNS, Needs, Offer, fit
from ongpu.model.versions import numbers

CAPABILITIES = sorted({model.capability for model in cards._table().values()}, key=numbers)


@pytest.mark.parametrize(
    ("release", "targets", "card", "driver", "outcome"),
    [
        ("10.0", "sm_52", "5.2", "410.48", "native"),
        ("10.1", "sm_52", "5.2", "410.48", "driver-too-old"),
        ("11.8", "sm_80", "8.6", "455.23", "native"),
        ("12.9", "sm_86", "8.0", "580", "gpu-too-old"),
        ("12.9", "sm_100f", "10.3", "580", "native"),
        ("12.9", "sm_100a", "10.3", "580", "gpu-too-new"),
        ("12.9", "compute_100f", "12.0", "580", "gpu-too-new"),
        ("12.6", "sm_80 sm_86 sm_90", "8.7", "580", "arch-mismatch"),
        ("12.9", "sm_120", "12.1", "580", "native"),
        ("12.4", "compute_80", "9.0", "550", "ptx"),
        ("12.4", "compute_80", "9.0", "545", "driver-too-old-for-ptx"),
        ("12.8", "sm_120", "12.0", "560", "driver-predates-card"),
        ("11.8", "sm_37", "3.7", "535", "driver-dropped-card"),
        ("13.0", "", "7.0", "580", "gpu-too-old"),
        ("13.0", "", "9.0", "580", "unknown"),
        ("12.4", "sm_90", "9.0", None, "unknown"),
        ("8.0", "sm_20", "2.1", "391.35", "native"),
        ("8.0", "sm_20", "2.1", "397.31", "driver-dropped-card"),
        ("11.8", "sm_35", "3.5", "475.14", "native"),
        ("11.8", "sm_35", "3.5", "496.13", "driver-dropped-card"),
        ("12.6", "sm_60", "6.1", "582.16", "native"),
        ("12.6", "sm_60", "6.1", "591.44", "driver-dropped-card"),
        ("12.6", "sm_60", "6.1", "700.10", "driver-dropped-card"),
        ("13.3", "compute_80", "9.0", "595.71", "driver-too-old-for-ptx"),
        ("13.3", "compute_80", "9.0", "610.43.02", "ptx"),
        ("13.5", "compute_80", "9.0", "700", "ptx"),
        ("13.9", "compute_80", "9.0", "700", "unknown"),
        ("13.9", "sm_90", "9.0", "700", "native"),
        ("14.0", "sm_90", "9.0", "700", "unknown"),
        ("14.0", "sm_100", "9.0", "700", "gpu-too-old"),
    ],
)
def test_rule(release, targets, card, driver, outcome):
    assert fit(cuda.needs(release, tuple(targets.split())), cuda.offer(card, driver)) == outcome


@given(
    st.sampled_from(CAPABILITIES),
    st.lists(st.sampled_from(CAPABILITIES), min_size=2),
    st.sampled_from(["sm", "compute"]),
)
def test_more_targets_never_hurt(card, built, kind):
    targets = tuple(f"{kind}_{capability.replace('.', '')}" for capability in built)
    assert fit(Needs(targets=targets[1:]), Offer(card)) not in RUNS or fit(Needs(targets=targets), Offer(card)) in RUNS


@pytest.mark.parametrize("capability", CAPABILITIES)
def test_the_recommended_driver_drives_the_card(capability):
    needs = Needs(targets=(f"sm_{capability.replace('.', '')}",))
    assert fit(needs, cuda.offer(capability, drivers.choose([capability]).branch)) == "native"


def test_each_release_runs_under_its_own_driver():
    for release, driver in cuda.DRIVERS.items():
        assert cuda.highest_cuda_of(driver) == release
        assert numbers(cuda.driver_for(release, "Linux")) <= numbers(driver)
    assert cuda.driver_for("14.0", "Linux") is None


@pytest.mark.parametrize(
    ("windows", "linux", "release"),
    [
        ("391.29", "390.46", "9.1"), ("397.44", "396.26", "9.2"), ("411.31", "410.48", "10.0"),
        ("451.82", "450.51.06", "11.0"), ("463.15", "460.106.00", "11.2"), ("471.41", "470.57.02", "11.4"),
        ("536.25", "535.54.03", "12.2"), ("573.48", "570.172.08", "12.8"), ("576.57", "575.57.08", "12.9"),
        ("617.14", "615.78.02", "13.4"),
    ],
)  # fmt: skip
def test_a_windows_driver_is_judged_as_the_linux_one_released_with_it(windows, linux, release):
    assert cuda.highest_cuda_of(windows) == cuda.highest_cuda_of(linux) == release
    for card in CAPABILITIES:
        needs = cuda.needs(release, (f"sm_{card.replace('.', '')}",))
        assert fit(needs, cuda.offer(card, windows)) == fit(needs, cuda.offer(card, linux)), card


@pytest.mark.parametrize(
    ("name", "capability"),
    [
        ("4090", "8.9"), ("Tesla V100", "7.0"), ("h100", "9.0"), ("NVIDIA A100-SXM4-80GB", "8.0"), ("a10g", "8.6"),
        ("rtx3080ti", "8.6"), ("1080 Ti", "6.1"), ("GT 710", "3.5"), ("k40", "3.5"), ("Titan V", "7.0"),
        ("NVIDIA GeForce RTX 3050 Ti Laptop GPU", "8.6"), ("RTX 6000 Ada", "8.9"), ("Quadro RTX 6000", "7.5"),
        ("RTX PRO 6000", "12.0"), ("GB10", "12.1"), ("sm_86", "8.6"), ("12.0", "12.0"),
        ("RTX 9090", None), ("rtx", None), ("", None),
    ],
)  # fmt: skip
def test_cards_as_people_type_them(name, capability):
    assert getattr(cards.by_name(name), "capability", None) == capability


def test_a_desktop_name_is_not_taken_for_a_laptops():
    assert cards.by_name("4090").name == "GeForce RTX 4090"


@pytest.mark.parametrize(
    ("key", "release", "name"),
    [
        ("cublas", "10.0", "libcublas.so.10.0"),
        ("cublas", "10.1", "libcublas.so.10"),
        ("cudart", "11.8", "libcudart.so.11.0"),
        ("cusolver", "11.0", "libcusolver.so.10"),
        ("cusolver", "12.4", "libcusolver.so.11"),
        ("nvrtc", "11.8", "libnvrtc.so.11.2"),
        ("cufft", "13.0", "libcufft.so.12"),
        ("cufft", "14.0", None),
    ],
)
def test_library_names(key, release, name):
    assert libraries.file_name(key, release) == name
