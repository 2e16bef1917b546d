"""A process that holds one engine and answers `workers.py`. Its arguments are the engine's script and a pipe.

It is run by its path and imports nothing of this project, which vLLM's environment need not have.
"""

import json
import runpy
import sys
from multiprocessing.connection import Connection
from typing import Any


def main(script: str, pipe: str) -> None:
    connection = Connection(int(pipe))

    def send(message: dict[str, Any]) -> None:
        connection.send_bytes(json.dumps(message).encode())

    try:
        run = runpy.run_path(script)["start"](json.loads(connection.recv_bytes()))
        while True:
            message = json.loads(connection.recv_bytes())
            for results in run(message["method"], message["jobs"]):
                send({"results": results})
            send({"done": True})
    except EOFError:
        pass
    except Exception as error:
        if type(error).__name__ == "UserError":
            send({"refused": str(error)})
        raise


if __name__ == "__main__":
    main(*sys.argv[1:])
