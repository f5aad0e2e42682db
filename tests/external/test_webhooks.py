"""Webhooks, as the official library of Standard Webhooks judges them. The fault test has them on several nodes."""

import base64

from receiver import Receiver
from support import card, eventually


def test_a_message_verifies_under_its_secret_and_no_other(start_registry, stack):
    node = start_registry(egress="127.0.0.1")
    right, wrong = stack.enter_context(Receiver("127.0.0.1")), stack.enter_context(Receiver("127.0.0.1"))
    right.subscribe(node, filter={"skill": "translate"})
    wrong.subscribe(node)
    wrong.secret = "whsec_" + base64.b64encode(bytes(32)).decode()
    # The guard refuses this address, so nothing is sent there.
    node.register(card("Übersetzer", "http://127.0.0.2:1/", "translate"), instance="one")
    _, event = eventually(lambda: right.taken, "a message is taken")[0]
    assert (event["item"]["displayName"], event["instances"][0]["id"]) == ("Übersetzer", "one")
    eventually(lambda: wrong.unverified, "a message is refused")
    assert (right.unverified, wrong.taken) == (0, [])
