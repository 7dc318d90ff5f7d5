import importlib

import pytest
import vllm
from engines import COMMON, DRAFTER, drafting
from vllm.engine.arg_utils import EngineArgs

import dspark
import dspark.vllm
from dspark.vllm.checks import check_drafter, check_setup


def config_of(target, **options):
    return EngineArgs(model=str(target), **COMMON | options).create_engine_config()


def test_an_untested_version(monkeypatch):
    monkeypatch.setattr(vllm, "__version__", "0.37.0")
    with pytest.raises(RuntimeError, match=r"tested with vLLM 0\.36\.0, but this is 0\.37\.0"):
        importlib.reload(dspark.vllm)


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"speculative_config": None}, "without a --speculative-config"),
        ({"block_size": 32}, "--block-size 32"),
        (drafting(use_local_argmax_reduction=True), "use_local_argmax_reduction"),
    ],
)
def test_a_setup(target, options, reason):
    with pytest.raises(dspark.InputError, match=reason):
        check_setup(config_of(target, **drafting() | options), is_remote=False)


def test_a_drafter_that_does_not_fit(target):
    drafter = dspark.Drafter(DRAFTER, target=target, device="cpu", tokens=5, cache_tokens=64)
    with pytest.raises(dspark.InputError, match="num_speculative_tokens must be 5, but is 7"):
        check_drafter(drafter, config_of(target, **drafting()))
