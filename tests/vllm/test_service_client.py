import logging
import threading
import time

import pytest
import torch
from engines import SERVICE, SERVICE_METRICS, metric, service, wait_until

import dspark
from dspark.vllm.service_client import RETRY_S, Rows, ServiceClient

TOKENS = list(range(200))
TAPS = torch.randn(200, 4, 576, generator=torch.Generator().manual_seed(0))


@pytest.fixture
def client():
    with service("runtime.cache_tokens=512", "runtime.batch_invariant=true"):
        yield ServiceClient(lambda: dspark.connect(SERVICE), logging.getLogger())


def rows(name, begin=0, end=200, taps=TAPS):
    return Rows(name, begin, TOKENS[begin:end], taps[begin:end], anchor=5, temperature=0, seed=0)


def test_a_prefix_is_shared_within_the_pass_that_brings_it(client):
    for name in ("first", "second"):
        client.add(name, TOKENS, salt=0)
    drafts = client.draft([rows("second", 128), rows("first"), rows("never added")])
    assert drafts.keys() == {"first", "second"}
    assert drafts["second"].confidence == drafts["first"].confidence


def test_a_full_service_costs_only_the_drafts_that_do_not_fit(client):
    for salt, name in enumerate(("first", "second")):
        client.add(name, TOKENS, salt)
    assert client.draft([rows("first"), rows("second", 0, 190)]).keys() == {"first"}
    assert metric(SERVICE_METRICS, "dspark_refusals") > 0
    client.finish(["first"])
    time.sleep(RETRY_S)
    assert client.draft([rows("second", 190)]).keys() == {"second"}


def test_bad_taps_cost_only_their_own_drafts(client):
    for salt, name in enumerate(("good", "bad")):
        client.add(name, TOKENS[:20], salt)
    assert client.draft([rows("bad", 0, 20, TAPS * torch.nan), rows("good", 0, 20)]).keys() == {"good"}


@pytest.mark.timeout(60)
def test_an_idle_client_connects_again_in_time_for_the_next_prompt(caplog):
    caplog.set_level(logging.INFO)
    with service():
        client = ServiceClient(lambda: dspark.connect(SERVICE), logging.getLogger())
    client.add("lost", TOKENS, salt=0)
    assert client.draft([rows("lost")]) == {}
    with service() as process:
        wait_until(lambda: "dspark: the service is back" in caplog.messages, process)
        client.add("next", TOKENS, salt=1)
        assert client.draft([rows("next")]).keys() == {"next"}


def test_a_client_that_is_dropped_stops_connecting():
    attempts, tried_again = [], threading.Event()

    def connect():
        attempts.append(threading.current_thread())
        if len(attempts) == 3:
            tried_again.set()
        raise OSError if len(attempts) == 1 else UnicodeError

    log = logging.Logger("with no handler that keeps the errors")
    client = ServiceClient(connect, log)
    assert tried_again.wait(60)
    del client
    attempts[-1].join(60)
    assert not attempts[-1].is_alive()
