from gateway import Gateway


def test_the_openapi_document_is_public_and_the_metrics_are_not(serve):
    server = serve(Gateway(store="memory", api_key="secret"))
    assert {"/responses", "/chat/completions", "/messages"} <= set(
        server.http.get("/openapi.json").json()["paths"]
    )
    assert server.http.get("/metrics").status_code == 401
    answer = server.with_key("secret").http.get("/metrics")
    assert answer.headers["content-type"].startswith("text/plain; version=0.0.4")
    assert 'gateway_requests_total{method="GET",route="/metrics",status="401"} 1.0' in answer.text


def test_metrics_can_be_off(serve):
    answer = serve(Gateway(store="memory", no_metrics=True)).http.get("/metrics")
    assert answer.status_code == 404
    assert "--no-metrics" in answer.json()["error"]["message"]
