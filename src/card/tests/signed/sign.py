"""Signs card.json with the installed official SDK and fresh keys, and writes python-<version>.json.

Run once in each of three environments: `a2a-sdk[signing]` 0.3.26, 1.1.2 and 1.4.1. Only public keys are written.
"""

import json
from importlib.metadata import version
from pathlib import Path
from typing import Any

from a2a.types import AgentCard
from a2a.utils.signing import create_agent_card_signer
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from google.protobuf.json_format import MessageToDict, ParseDict
from jwt import get_algorithm_by_name

HERE = Path(__file__).parent
SDK = version("a2a-sdk")


def signed(key: Any, alg: str) -> dict[str, Any]:
    card = json.loads((HERE / "card.json").read_text(encoding="utf-8"))
    sign = create_agent_card_signer(key, {"alg": alg, "kid": alg, "typ": "JOSE", "jku": "https://ledger.example/keys"})
    if not SDK.startswith("0."):
        return MessageToDict(sign(ParseDict(card, AgentCard())))
    card["url"] = card.pop("supportedInterfaces")[0]["url"]
    card["securitySchemes"]["sso"] = card["securitySchemes"]["sso"]["oauth2SecurityScheme"]
    card["security"] = [{"sso": ["books"]}]
    return sign(AgentCard.model_validate(card)).model_dump(mode="json", exclude_none=True)


keys = {"ES256": ec.generate_private_key(ec.SECP256R1())}
if SDK == "1.4.1":
    keys |= {"RS256": rsa.generate_private_key(65537, 2048), "EdDSA": ed25519.Ed25519PrivateKey.generate()}
fixture = {
    "keys": [
        get_algorithm_by_name(alg).to_jwk(key.public_key(), as_dict=True) | {"kid": alg} for alg, key in keys.items()
    ],
    "cards": [signed(key, alg) for alg, key in keys.items()],
}
(HERE / f"python-{SDK}.json").write_text(json.dumps(fixture, ensure_ascii=False) + "\n", encoding="utf-8")
