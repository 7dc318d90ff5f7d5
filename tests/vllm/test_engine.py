from concurrent.futures import ThreadPoolExecutor

import pytest
from engines import SERVICE, SERVICE_METRICS, drafting, metric, offline, served, service, wait_until

REMOTE = {"connect": SERVICE}
# vLLM checks that the ranks divide the drafter's heads, which dspark does not need.
ON_TWO_RANKS = {"draft_sample_method": "probabilistic", "draft_tensor_parallel_size": 1}
needs_gpu = pytest.mark.usefixtures("gpu")


def acceptance(result):
    return 1 + result["spec_decode_num_accepted_tokens"] / result["spec_decode_num_drafts"]


def check_greedy(generate, expected):
    result = generate(**expected.greedy)
    print(f"acceptance {acceptance(result):.3f} of {expected.acceptance['bf16']:.3f}", result | {"texts": ...})
    assert result["texts"] == expected.texts
    assert acceptance(result) == pytest.approx(expected.acceptance["bf16"], rel=0.03)
    return result


def check_cold_and_with_prefix_hits(generate, expected):
    assert check_greedy(generate, expected)["prefix_cache_hits"] == 0
    assert check_greedy(generate, expected)["prefix_cache_hits"] >= 64 * len(expected.texts)


def check_sampled(generate, expected):
    """Drafts are drawn, and verified by their probabilities."""
    result = generate(**expected.greedy | {"temperature": 0.3, "seed": 1})
    assert result["texts"] != expected.texts
    assert acceptance(result) > 0.6 * expected.acceptance["bf16"]


def test_in_process_on_two_ranks_through_serve(even_target, expected):
    with served(even_target, tensor_parallel_size=2, **drafting(**ON_TWO_RANKS)) as generate:
        check_cold_and_with_prefix_hits(generate, expected)
        check_sampled(generate, expected)


@needs_gpu
def test_in_process_on_a_gpu_without_waiting_for_it(target, expected):
    options = drafting(draft_sample_method="probabilistic") | {"worker_cls": "strict_worker.Worker"}
    with offline(target, **options) as generate:
        check_cold_and_with_prefix_hits(generate, expected)
        # With one token to choose from, even a sampled text is known. The CPU's kernels have no top-k.
        result = generate(**expected.greedy | {"temperature": 0.7, "top_k": 1, "seed": 1})
        assert result["texts"] == expected.texts
        assert 0.7 * expected.acceptance["bf16"] < acceptance(result) != expected.acceptance["bf16"]


@needs_gpu
def test_adaptive_verification_of_mxfp4_drafts_under_cuda_graphs(target, expected):
    graphs = {"enforce_eager": False, "compilation_config": {"mode": 0, "cudagraph_mode": "FULL_DECODE_ONLY"}}
    # With no size given, vLLM replaces the pool after it has warmed up.
    pool = {"kv_cache_memory_bytes": None, "gpu_memory_utilization": 0.1}
    with offline(
        target, **graphs, **pool, **drafting({"weights": "mxfp4"}, enable_adaptive_verification=True)
    ) as generate:
        result = generate(**expected.greedy)
        print(f"acceptance {acceptance(result):.3f}")
        assert result["texts"] == expected.texts
        assert acceptance(result) > 0.7 * expected.acceptance["mxfp4"]


def test_remote_on_two_ranks_through_serve(even_target, expected):
    options = drafting(REMOTE, **ON_TWO_RANKS)
    with service(), served(even_target, tensor_parallel_size=2, **options) as generate:
        check_cold_and_with_prefix_hits(generate, expected)
        check_sampled(generate, expected)


@pytest.mark.parametrize("options", [{}, REMOTE], ids=["local", "remote"])
def test_preempted_requests_keep_their_drafts(target, expected, options):
    with service(), offline(target, num_gpu_blocks_override=10, **drafting(options)) as generate:
        assert check_greedy(generate, expected)["num_preemptions"] > 0


def test_fp8_weights(target, expected):
    """FP8's rounding spreads one ulp of a tap to all the logits, so replays of this text differ by 4% themselves."""
    with offline(target, **drafting({"weights": "fp8"})) as generate:
        result = generate(**expected.greedy)
        assert result["texts"] == expected.texts
        assert acceptance(result) == pytest.approx(expected.acceptance["fp8"], rel=0.08)


def test_a_killed_service_costs_only_drafts(target, expected):
    with offline(target, **drafting(REMOTE)) as generate, ThreadPoolExecutor() as background:
        with service() as process:
            running = background.submit(generate, **expected.greedy)
            wait_until(lambda: metric(SERVICE_METRICS, "dspark_proposals") >= 12, process)
        assert running.result()["texts"] == expected.texts
        assert 1 < acceptance(running.result()) < 0.8 * expected.acceptance["bf16"]

        with service() as process:
            wait_until(lambda: metric(SERVICE_METRICS, "dspark_clients") == 1, process)
            # The service has lost what vLLM has cached, so these are other prompts.
            prompts = [prompt[1:] for prompt in expected.greedy["prompts"][:2]]
            assert acceptance(generate(**expected.greedy | {"prompts": prompts})) > 0.8 * expected.acceptance["bf16"]
