from tests.support.judging import Case, each, refused
from tests.support.traffic import api_error, exchange, on_responses, response

FIRST = response("Hello.")


def fails(verdict, words, *exchanges):
    return Case(verdict, words, list(exchanges), on_responses("Hi", FIRST))


@each(
    fails(
        "error model-not-found",
        "test-modle|test-model, works",
        on_responses("Other", FIRST),
        refused(error={"code": "model_not_found"}, model="test-modle"),
    ),
    fails(
        "error model-not-found",
        "llama9",
        refused(status=404, text='model "llama9" not found, pull it first', model="llama9"),
    ),
    fails(
        "error model-on-wrong-api",
        "/responses",
        refused(status=404, text="This model is only supported in v1/responses.", chat=True, error={"param": "model"}),
    ),
    fails(
        "error stored-object-gone",
        "previous_response_id|expired",
        refused(text="Previous response 'resp_x' not found.", previous_response_id="resp_x"),
    ),
    fails(
        "error stored-object-gone",
        "Call #2 deleted",
        on_responses("Hello", FIRST),
        exchange(f"/responses/{FIRST['id']}", None, {"deleted": True}, method="DELETE"),
        refused(status=404, previous_response_id=FIRST["id"]),
    ),
    fails(
        "error stored-object-gone",
        "input[0]",
        refused([{"type": "item_reference", "id": "msg_x"}], 404, "Item with id 'msg_x' not found."),
    ),
    fails(
        "error stored-object-gone", "GET", exchange("/responses/resp_x", None, api_error(), method="GET", status=404)
    ),
)
def test_trips_and_its_twin_does_not(case):
    case.check()
