"""The HTTP routes."""

import base64
import hashlib
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any

from anyio import CapacityLimiter, to_thread
from fastapi import Depends, FastAPI, File, Form, Request, UploadFile
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, JSONResponse
from fastapi.security import HTTPBearer

from cvqa.core.errors import CvqaError
from cvqa.serving.answer import Answer, ChoiceAnswer
from cvqa.serving.gate import Gate, Limits
from cvqa.serving.model import Model
from cvqa.serving.traffic_log import TrafficLog

_PAGE = Path(__file__).parent / "page"
# One question already uses every core. A second thread keeps a slow image from blocking the rest.
_THREADS = 2
_FIELD_ADVICE = {
    "image": "`image` must be an uploaded file, not a path or a URL.",
    "question": "`question` must be some text.",
    "options": "`options` must be text, and is given once for each option.",
}


@dataclass
class ErrorReply:
    """Why a request was refused."""

    detail: str


@dataclass
class About:
    """The tasks, by id, with their labels; and the largest request.

    `takes_options` says that options are needed, and `learned_options` that they may be given.
    `keeps_questions` says that the service logs questions and images.
    """

    tasks: dict[str, str]
    max_upload_bytes: int
    takes_options: bool
    learned_options: bool
    keeps_questions: bool


def create_app(model: Model, limits: Limits, log: TrafficLog | None = None) -> FastAPI:
    app = FastAPI(
        title="cvqa",
        summary="Answers questions about images, and says how sure it is.",
        version=version("cvqa"),
        redoc_url=None,
    )
    app.add_middleware(Gate, limits=limits)
    # The gate checks the token. This only tells OpenAPI about it.
    secured = [Depends(HTTPBearer(auto_error=False))] if limits.token else []
    threads = CapacityLimiter(_THREADS)
    html, policy = _build_page()
    reads_options = model.takes_options or model.learned_options
    continual_reply = ChoiceAnswer | Answer if reads_options else Answer

    def answer(image: bytes, question: str, options: list[str] | None) -> Answer:
        found = model.ask(image, question, options)
        if log:
            log.record(image, question, options, found)
        return found

    @app.get("/", include_in_schema=False)
    async def page() -> HTMLResponse:
        return HTMLResponse(html, headers={"Content-Security-Policy": policy})

    @app.get("/health")
    async def health() -> dict[str, str]:
        """Replies once the model is loaded, however busy it is. It needs no token."""
        return {"status": "ok"}

    @app.get("/model", dependencies=secured, responses=_refusals(401))
    async def about() -> About:
        """What the model has learned."""
        return About(
            model.tasks, limits.body_bytes, model.takes_options, model.learned_options, bool(log)
        )

    @app.post(
        "/ask",
        dependencies=secured,
        response_model=ChoiceAnswer if model.takes_options else continual_reply,
        responses=_refusals(401, 408, 413, 422, 503),
    )
    async def ask(
        image: Annotated[UploadFile, File(description="JPEG, PNG, WebP, TIFF, HEIC and others.")],
        question: Annotated[str, Form(examples=["What is on the table?"])],
        options: Annotated[
            list[str] | None, Form(description="For a model that learned options; one for each.")
        ] = None,
    ) -> Answer:
        """Answer one question. Further questions about a recent image are faster."""
        # Requests are never batched together, so that not even rounding depends on other callers.
        # Any other model ignores them, as it does every field that it does not know.
        asked = await image.read(), question, options if reads_options else None
        return await to_thread.run_sync(answer, *asked, limiter=threads)

    @app.exception_handler(CvqaError)
    async def bad_input(request: Request, error: CvqaError) -> JSONResponse:
        return JSONResponse({"detail": str(error)}, 422)

    @app.exception_handler(RequestValidationError)
    async def bad_form(request: Request, error: RequestValidationError) -> JSONResponse:
        faults = {fault["loc"][-1] for fault in error.errors()}
        advice = [text for field, text in _FIELD_ADVICE.items() if field in faults]
        return JSONResponse({"detail": " ".join(["Send multipart/form-data.", *advice])}, 422)

    return app


def _refusals(*statuses: int) -> dict[int | str, dict[str, Any]]:
    return {status: {"model": ErrorReply} for status in statuses}


def _build_page() -> tuple[str, str]:
    """The page as one file, and a policy that lets nothing but its own style and script run."""
    html = (_PAGE / "index.html").read_text(encoding="utf-8")
    policy = "default-src 'none'; connect-src 'self'; img-src blob: data:; frame-ancestors 'none'"
    for tag, name in (("style", "style.css"), ("script", "script.js")):
        text = (_PAGE / name).read_text(encoding="utf-8")
        html = html.replace(f"<{tag}></{tag}>", f"<{tag}>{text}</{tag}>")
        checksum = base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()
        policy += f"; {tag}-src 'sha256-{checksum}'"
    return html, policy
