"""Serve until Ctrl-C: python -m examples.scripted_server [--port N] [--pace SECONDS]"""

import argparse
from contextlib import suppress

from .server import ScriptedServer

parser = argparse.ArgumentParser(description="A scripted Chat Completions and Responses server. No model runs.")
parser.add_argument("--port", type=int, default=0, help="default: any free port")
parser.add_argument("--pace", type=float, default=0.01, help="seconds between stream events")
options = parser.parse_args()

server = ScriptedServer(port=options.port, pace=options.pace)
print(f"Scripted answers, no model, at {server.base_url}", flush=True)
with suppress(KeyboardInterrupt):
    server.serve_forever()
