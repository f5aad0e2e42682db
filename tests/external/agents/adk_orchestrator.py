"""ADK's `RemoteA2aAgent` with its default settings, given nothing but the URL of a card.

Prints `listening` once it accepts connections. `POST /SESSION` says the body as that session's next turn, and answers
with what ADK made of the reply: `{"text": …, "error": …}`. No model is involved.
`POST /own-context/SESSION` does the same with ADK told to use the session's id as the A2A context.
"""

import argparse
import logging
import socket

import uvicorn
from google.adk.a2a.agent.config import A2aRemoteAgentConfig
from google.adk.agents.remote_a2a_agent import RemoteA2aAgent
from google.adk.runners import Runner
from google.adk.sessions import InMemorySessionService
from google.genai import types
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.routing import Route


def texts(part: types.Part) -> list[str]:
    """ADK shows a question from the remote agent as a call for user input."""
    if part.function_call:
        return [str(value) for value in part.function_call.args.values()]
    return [part.text] if part.text and not part.thought else []


def route(path: str, remote: RemoteA2aAgent) -> Route:
    runner = Runner(app_name="test", agent=remote, session_service=InMemorySessionService(), auto_create_session=True)

    async def turn(request: Request) -> JSONResponse:
        message = types.Content(role="user", parts=[types.Part(text=(await request.body()).decode())])
        text, error = None, None
        async for event in runner.run_async(user_id="user", session_id=request.path_params["id"], new_message=message):
            error = error or event.error_message
            for part in (event.content and event.content.parts) or []:
                text = " ".join(texts(part)) or text
        return JSONResponse({"text": text, "error": error})

    return Route(path, turn, methods=["POST"])


def orchestrator(card_url: str) -> Starlette:
    plain = RemoteA2aAgent(name="remote", agent_card=card_url)
    config = A2aRemoteAgentConfig(forward_session_id_as_context_id="namespaced")
    with_own_context = RemoteA2aAgent(name="remote", agent_card=card_url, config=config)
    return Starlette(routes=[route("/{id}", plain), route("/own-context/{id}", with_own_context)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, required=True)
    parser.add_argument("--card", required=True, metavar="URL")
    args = parser.parse_args()
    logging.disable(logging.CRITICAL)
    listener = socket.create_server(("127.0.0.1", args.port))
    app = orchestrator(args.card)
    print("listening", flush=True)
    uvicorn.Server(uvicorn.Config(app, log_level="critical", timeout_keep_alive=600)).run([listener])


if __name__ == "__main__":
    main()
