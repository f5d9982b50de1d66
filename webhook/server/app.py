"""The Flask app: probes and metrics. `routes` answers reviews itself, at a fraction of Flask's cost."""

from collections.abc import Callable

from flask import Flask, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from prometheus_client.registry import Collector
from werkzeug.exceptions import HTTPException


def create_app(why_not_ready: Callable[[], str | None], metrics: Collector) -> Flask:
    app = Flask(__name__, static_folder=None)

    @app.get("/healthz")
    def healthz() -> Response:
        return _text(200, "ok")

    @app.get("/readyz")
    def readyz() -> Response:
        reason = why_not_ready()
        return _text(503, reason) if reason else _text(200, "ok")

    @app.get("/metrics")
    def scrape() -> Response:
        return Response(generate_latest(metrics), content_type=CONTENT_TYPE_LATEST)

    @app.errorhandler(404)
    @app.errorhandler(405)
    def wrong_route(error: HTTPException) -> Response:
        return _text(error.code or 404, "toporoute serves POST /mutate and /validate; GET /healthz, /readyz, /metrics")

    return app


def _text(status: int, line: str) -> Response:
    return Response(line + "\n", status, mimetype="text/plain")
