"""A message keeps captured text apart from its template, and a shared report leaves that text out."""

import ast
import pickle
from functools import cache
from pathlib import Path

import pytest

from tapdiff.analysis.findings.formatting import choice_json, counted, listed, names
from tapdiff.analysis.findings.message import Message, Name, WirePath
from tapdiff.analysis.findings.outcomes import url_path
from tapdiff.analysis.report.sharing import shared

ROOT = Path(__file__).parents[3]
# They make templates out of other templates, or of text that the source declares at import.
MAY_BUILD_TEMPLATES = {"analysis/findings/message.py", "analysis/report/sharing.py"}
MAY_CALL_DECLARED = {
    "analysis/findings/finding.py",
    "analysis/findings/ruleset.py",
    "analysis/findings/terms.py",
    "analysis/check/rules/answer_fields.py",
}


@pytest.mark.parametrize(
    ("message", "shown"),
    [
        (Message("{} sent {:,} bytes.", "Ada", 1200), "(left out) sent 1,200 bytes."),
        (Message("{a} and {b}", a=Name("gpt-4.1"), b=Name("call me Ada")), "gpt-4.1 and (left out)"),
        (Message("It has {}.", counted(2, "item")), "It has 2 items."),
        (Message("{} {}", ["Ada"], "7"), "(left out) (left out)"),
        (Message("It is lost.") + " Ada", "(left out)"),
        (listed([Name("find"), "Ada"]), "find and (left out)"),
        (names(["ada@example.test", "https://example.test", "{x}"]), "(left out), (left out) and (left out)"),
        (choice_json({"type": "function", "name": "call Ada", "n": 2}), '{"type":"function","name":(left out),"n":2}'),
        (url_path("/ada/v1/models/m-1:generateContent", "m-1"), "/(left out)/v1/models/m-1:generateContent"),
        (Name("response.web_search_call.searching"), "response.web_search_call.searching"),
        (Name("response.output_text.delta"), "response.output_text.delta"),
        (Name("response.metadata.ada"), "response.metadata.…"),
        (Name("metadata.name"), "metadata.…"),
        (Name("output[0].arguments.name"), "output[0].arguments.…"),
    ],
)
def test_a_shared_report_shows_only_our_words_numbers_and_identifiers(message, shown):
    assert shared(message) == shown
    assert shared(shared(message)) == shown
    assert shared(pickle.loads(pickle.dumps(message))) == shown


@pytest.mark.parametrize(
    ("path", "shown"),
    [
        ("input[3].content[0].image_url", None),
        ("usage.prompt_tokens_details.video_tokens", None),
        ("top_a", None),
        ("include[message.output_text.logprobs]", None),
        ("tools[0].function_declarations[0].parameters", None),
        ("generationConfig.thinkingConfig.thinkingBudget", None),
        ("tools[0].function.parameters.required", None),
        ("tools[0].parameters.properties.name.type", "tools[0].parameters.properties.…"),
        ("content[1].input.name", "content[1].input.…"),
        ("contents[2].parts[0].functionResponse.response.name", "contents[2].parts[0].functionResponse.response.…"),
        ("messages[0].ada", "messages[0].…"),
        ("customer.name", "customer.…"),
        ("customer_details.ada", "customer_details.…"),
        ("metadata.user_details.ada", "metadata.…"),
        ("logit_bias.50256", "logit_bias.…"),
        ("$[0].name", "$[0].…"),
        ('usage."first name"', "usage.…"),
        ("first name", "(left out)"),
        ("5551234", "(left out)"),
    ],
)
def test_a_path_is_cut_where_its_keys_stop_being_the_apis_own(path, shown):
    assert shared(WirePath(path)) == (shown or path)


@cache
def source_trees():
    files = [file for folder in ("analysis", "tapdiff") for file in (ROOT / folder).rglob("*.py")]
    return {file.relative_to(ROOT).as_posix(): ast.parse(file.read_text(encoding="utf-8")) for file in files}


def takes_a_literal(parameter):
    return parameter.annotation is not None and "LiteralString" in ast.unparse(parameter.annotation)


def literal_parameters(function):
    """Return the position and name of each parameter that is annotated as a LiteralString."""
    positional = [*function.args.posonlyargs, *function.args.args]
    positional = [one for one in positional if one.arg not in ("self", "cls")]
    parameters = [*enumerate(positional), *((None, one) for one in function.args.kwonlyargs)]
    return [(at, one.arg) for at, one in parameters if takes_a_literal(one)]


def assignments(statements):
    """Return each name's values. A name that is bound in any other way, as by a loop, has None among them."""
    values = {}
    for node in statements:
        if isinstance(node, ast.Assign | ast.AnnAssign | ast.AugAssign):
            for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
                target.assigned = node.value
    for node in statements:
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            values.setdefault(node.id, []).append(getattr(node, "assigned", None))
        elif isinstance(node, ast.arg):
            values.setdefault(node.arg, []).append(ast.Constant("") if takes_a_literal(node) else None)
    return values


def is_literal(node, scope):
    match node:
        case ast.Constant():
            return True
        case ast.BinOp(left, ast.Add(), right) | ast.IfExp(_, left, right):
            return is_literal(left, scope) and is_literal(right, scope)
        case ast.BinOp(left, ast.Mult()) | ast.Subscript(left) | ast.FormattedValue(left):
            return is_literal(left, scope)
        case ast.BoolOp(values=parts) | ast.List(parts) | ast.Tuple(parts) | ast.Dict(values=parts):
            return all(is_literal(part, scope) for part in parts)
        case ast.JoinedStr(parts):
            return all(is_literal(part, scope) for part in parts)
        case ast.Call(ast.Attribute(separator, "join"), [parts]):
            return is_literal(separator, scope) and is_literal(parts, scope)
        case ast.Call(ast.Attribute(table, "get"), [_]):
            return is_literal(table, scope)
        case ast.Attribute(ast.Name("illegal"), "message"):  # of a grammar, which is a constant
            return True
        case ast.Name(name) if name in scope:
            return all(is_literal(value, scope | {name: []}) for value in scope[name])
    return False


def unsafe_templates(trees):
    """Yield the place of each argument that should be made of literals and is not."""
    functions = [node for tree in trees.values() for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)]
    takes_literals = {one.name: found for one in functions if (found := literal_parameters(one))}
    takes_literals |= {"Message": [(0, "template")], "declared": [(0, "text")]}
    for file, tree in trees.items():
        definitions = [one for node in tree.body for one in (node.body if isinstance(node, ast.ClassDef) else [node])]
        constants = [node for node in tree.body if not isinstance(node, ast.FunctionDef | ast.ClassDef)]
        module_scope = assignments([node for statement in constants for node in ast.walk(statement)])
        for definition in definitions:
            nodes = list(ast.walk(definition))
            scope = module_scope | assignments(nodes)
            for call in (node for node in nodes if isinstance(node, ast.Call)):
                name = ast.unparse(call.func).rpartition(".")[2]
                if name == "declared" and file in MAY_CALL_DECLARED:
                    continue
                for at, keyword in takes_literals.get(name, ()):
                    given = [one.value for one in call.keywords if one.arg == keyword]
                    given += [] if at is None else call.args[at : at + 1]
                    if not all(is_literal(argument, scope) for argument in given):
                        yield f"{file}:{call.lineno}"
                if any(ast.unparse(argument) == "Message" for argument in call.args) and name != "isinstance":
                    yield f"{file}:{call.lineno}"  # as in map(Message, texts)


def test_every_template_in_the_source_is_made_of_literals():
    found = unsafe_templates(source_trees())
    assert [place for place in found if place.partition(":")[0] not in MAY_BUILD_TEMPLATES] == []


@pytest.mark.parametrize(
    ("body", "is_safe"),
    [
        ('Message("a {}" + ("b" if text else ENDING), text)', True),
        ('template = "a"; template += "b"; Message(template)', True),
        ('counted(2, "call")', True),
        ('Message(f"a {text}")', False),
        ("Message(text)", False),
        ('template = "a"; template += text; Message(template)', False),
        ('Message("a".format(text))', False),
        ("[Message(ENDING) for ENDING in text]", False),
        ("counted(2, text)", False),
        ("counted(2, noun=text)", False),
        ("map(Message, text)", False),
        ("declared(text)", False),
    ],
)
def test_the_walk_finds_a_template_that_holds_a_value(body, is_safe):
    source = f'ENDING = "."\ndef counted(count, noun: LiteralString): ...\ndef rule(text): {body}'
    assert (not list(unsafe_templates({"rule.py": ast.parse(source)}))) == is_safe
