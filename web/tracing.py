"""A span and a measurement for each HTTP request to this process, whatever its route."""

from aiohttp import hdrs, web
from aiohttp.typedefs import Handler

from ..adapters.telemetry.hooks import get_instrumentation


def trace_requests(app: web.Application) -> None:
    """Adds nothing to the application unless something is being exported."""
    if (instrumentation := get_instrumentation()) is None:
        return

    @web.middleware
    async def trace_request(request: web.Request, handler: Handler) -> web.StreamResponse:
        # The path and the query are the caller's own text. The route's pattern is not.
        resource = request.match_info.route.resource
        method = request.method if request.method in hdrs.METH_ALL else "_OTHER"
        route = resource.canonical if resource else None
        with instrumentation.trace_request(
            method, route, request.headers.get("traceparent")
        ) as record_status:
            try:
                response = await handler(request)
            except web.HTTPException as error:
                record_status(error.status)
                raise
            record_status(response.status)
            return response

    app.middlewares.insert(0, trace_request)  # outermost, to record the status of error responses
