"""`python -m tests.integration.measuring PORT PEM SECONDS`: the HTTP layer, over an Admission that callers control."""

import sys
import threading
from functools import partial
from pathlib import Path

from webhook.server import listener
from webhook.server.admission import Answer, NotSynced
from webhook.server.app import create_app
from webhook.server.bodies import Bodies
from webhook.server.metrics import Page, Recorder
from webhook.server.port import Port
from webhook.server.routes import Routes


class Measuring:
    """Answers with the length of the body, unless the body asks for something else."""

    def __init__(self):
        self.claims, self.release = [], threading.Event()

    def answer(self, phase, body):
        text = f"{phase} {len(body)}"
        match body:
            case b"claim":
                self.claims.append(body)
                self.release.wait(60)
            case b"release":
                self.release.set()
            case b"claims?":
                text = str(len(self.claims))
            case b"threads?":
                text = str(sum(thread.name == "body" for thread in threading.enumerate()))
            case b"unsynced":
                raise NotSynced
            case b"bug":
                raise ZeroDivisionError
        return Answer(text.encode(), "Pod", "patched")


def routes(seconds):
    recorder = Recorder()
    return Routes(create_app(lambda: None, Page(recorder)), Measuring(), Bodies(seconds), recorder, print)


if __name__ == "__main__":
    port, pem, seconds = sys.argv[1:]
    listener.serve(Port("127.0.0.1", int(port)), Path(pem), 1, partial(routes, float(seconds)), list, list)
