"""`--clean-with`: the user's own function, from a file, from a module, and from Python."""

import json
import os
import random
import signal
import subprocess
import textwrap
from pathlib import Path

import pytest
from support import BART_PREP, cli, contents, read_lines, write_lines
from support.slurm_cluster import until

import bart_prep
from bart_prep import DataError, FilterSettings, ShardSettings, Texts

LINES = [f"{('der Fluss', 'the river', 'das Haus')[number % 3]} {number}" for number in range(3000)]
CLEANED = sorted(line.replace("Haus", "Häuschen") for line in LINES if "the" not in line)
CLEAN = 'return None if "the" in text else text.replace("Haus", "Häuschen")'


def clean(text):
    return None if "the" in text else text.replace("Haus", "Häuschen")


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_lines(tmp_path / "text.txt", LINES)
    define(CLEAN)


def define(body, before="", file="mine.py"):
    write_lines(Path(file), [before, "def clean(text):", textwrap.indent(body, "    ")])


def run(*flags, status=0, function="mine.py:clean"):
    return cli("run", "text.txt", "-o", "out", "-v", 270, "--clean-with", function, *flags, status=status)


def documents(out="out"):
    return sorted([*bart_prep.decode(out), *bart_prep.decode(out, split="valid")])


def examples(name):
    return list(map(json.loads, read_lines(Path("out/dropped", name))))


def test_what_it_changes_and_drops_is_counted_and_sampled():
    printed = run().stdout
    assert documents() == CLEANED
    account = bart_prep.status("out").sources["corpus"]
    dropped_bytes = sum(len(line) for line in LINES if "the" in line)
    assert account["dropped"] == {"clean-with: mine.py:clean": {"documents": 1000, "bytes": dropped_bytes}}
    assert account["changed"] == {"clean-with edits: mine.py:clean": {"documents": 1000, "bytes": -5000}}
    assert account["kept"]["bytes"] + account["valid"]["bytes"] == len("".join(CLEANED).encode())
    assert "dropped: clean-with: mine.py:clean" in printed
    dropped, changed = examples("clean-with.jsonl"), examples("clean-with-edits.jsonl")
    assert len(dropped) == len(changed) == 50
    assert all(
        one["text"] == LINES[one["line"] - 1] and one.get("result") == clean(one["text"]) for one in dropped + changed
    )
    [source] = json.loads(cli("inspect", "text.txt", "--clean-with", "mine.py:clean", "--json").stdout)["sources"]
    assert source["dropped"]["clean-with: mine.py:clean"]["documents"] == 1000
    assert source["changed"]["clean-with edits: mine.py:clean"]["documents"] == 1000


def test_a_file_a_module_and_an_object_give_the_same_data(monkeypatch):
    define("return helper(text)", "from .helpers import clean as helper", "site/my_package/filters.py")
    define(CLEAN, file="site/my_package/helpers.py")
    write_lines(Path("site/my_package/__init__.py"), [])
    monkeypatch.syspath_prepend("site")
    made = []
    for number, function in enumerate(["mine.py:clean", "my_package.filters:clean", clean]):
        bart_prep.shard("text.txt", str(number), filtering=FilterSettings(clean_with=function), threads=number + 1)
        made.append(Path(str(number), "shard-00000.txt").read_bytes())
    assert made[0] == made[1] == made[2] and "Häuschen".encode() in made[0]


def test_the_file_may_import_its_neighbours_and_print():
    define(CLEAN, file="code/neighbour.py")
    define("print(text)\nreturn other(text)", "from neighbour import clean as other", "code/mine.py")
    command = [*BART_PREP, "inspect", "text.txt", "--json", "--clean-with", "code/mine.py:clean"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert json.loads(done.stdout)["documents"] == 3000 and LINES[-1] in done.stderr


def test_it_comes_after_the_removal_of_lines_and_before_the_filters_and_duplicates():
    texts = [f"menu\nad {number}\n{body}" for number, body in enumerate(["one x", "one y", "two z", "a b", "gone w"])]
    seen = []
    filtering = FilterSettings(
        drop_line=["^ad"],
        max_line_repeats=2,
        clean_with=lambda text: seen.append(text) or text[:-2],
        min_chars=2,
        drop=["e$(?<=gone)"],
    )
    settings = ShardSettings(dedup="exact", valid_docs=0, shuffle=False)
    [shard] = bart_prep.shard(Texts(texts), "out", filtering=filtering, settings=settings)
    assert seen == ["one x", "one y", "two z", "a b", "gone w"]
    assert [json.loads(line)["text"] for line in read_lines(shard)] == ["one", "two"]


@pytest.mark.parametrize("flags", [{"dedup": "exact"}, {"dedup": "near"}, {"exclude": Texts(LINES[:900])}])
def test_it_sees_each_document_once_so_a_random_answer_lets_no_test_text_in(flags):
    generator, answers = random.Random(0), {}

    def by_chance(text):
        assert text not in answers
        answers[text] = generator.choice([None, text, f"{text} and more"])
        return answers[text]

    settings = ShardSettings(valid_docs=0, memory=100_000, **flags)  # so that the two passes have other blocks
    [shard] = bart_prep.shard("text.txt", "out", filtering=FilterSettings(clean_with=by_chance), settings=settings)
    wanted = LINES[900:] if "exclude" in flags else LINES
    assert sorted(read_lines(shard)) == sorted(filter(None, map(answers.get, wanted)))


@pytest.mark.parametrize("character", "\n\r\0")
def test_a_line_break_or_a_nul_that_it_adds_stays_inside_the_document(character):
    define(f'return text.replace(" ", {character!r}) + {character!r}')
    run()
    assert documents() == sorted(line.replace(" ", character) + character for line in LINES)
    cli("encode", "out/shards", "--tokenizer", "out", "-o", "again")
    assert documents("again") == documents()


def test_a_blank_result_drops_the_document():
    define('return " \\n" if "the" in text else text')
    run()
    assert documents() == sorted(line for line in LINES if "the" not in line)


def test_a_change_to_the_file_makes_the_work_stale_and_status_and_check_never_run_it():
    define(CLEAN, "open('imported', 'w').close()")
    run()
    Path("imported").unlink()
    assert "up to date" in run().stderr and bart_prep.status("out").done
    define("return text", "open('imported', 'w').close()")
    assert not bart_prep.status("out").done and "would run" in run("--dry-run").stdout
    cli("check", "out")
    assert not Path("imported").exists()
    run()
    assert documents() == sorted(LINES)
    Path("mine.py").unlink()
    assert "goes by the outputs alone" in cli("status", "out").stderr


def test_status_imports_no_package_above_the_module(monkeypatch):
    write_lines(Path("site/watched/__init__.py"), ["open('imported', 'w').close()"])
    define(CLEAN, file="site/watched/filters.py")
    monkeypatch.syspath_prepend("site")
    run(function="watched.filters:clean")
    Path("imported").unlink()
    assert bart_prep.status("out").done
    define("return text", file="site/watched/filters.py")
    assert not bart_prep.status("out").done and not Path("imported").exists()


def test_status_finds_the_file_from_another_folder(monkeypatch, tmp_path):
    run()
    monkeypatch.chdir("out")
    done = cli("status", ".", "--json")
    assert json.loads(done.stdout)["done"] and not done.stderr


def test_an_object_is_called_again_since_any_variable_may_have_changed(bpe):
    limit = {}
    filtering = FilterSettings(clean_with=lambda text: text if int(text.split()[-1]) < limit["number"] else None)
    for limit["number"] in (100, 200):
        bart_prep.run("text.txt", "out", tokenizer=bpe, filtering=filtering)
        assert documents() == sorted(LINES[: limit["number"]])
    assert bart_prep.status("out").done


def test_each_source_may_have_its_own():
    write_lines(Path("more.txt"), ["the Haus", "ein Haus"])
    define("return text.upper()", file="other.py")
    sources = [f'[[source]]\nname = "{name}"\npaths = ["{name}.txt"]' for name in ("text", "more")]
    write_lines(Path("job.toml"), ['clean_with = "mine.py:clean"', *sources, 'clean_with = "other.py:clean"'])
    cli("run", "--config", "job.toml", "-o", "out", "-v", 270)
    assert documents() == sorted([*CLEANED, "THE HAUS", "EIN HAUS"]) and bart_prep.status("out").done


@pytest.mark.parametrize(
    ("body", "said"),
    [
        ("return str(1 / 0)", ["ZeroDivisionError", 'mine.py", line 4']),
        ("return True", ["It returned True", "or None to drop it"]),
        ("return text.encode()", ["It returned b'"]),
        ("return '\\ud800'", ["surrogates"]),
        ("raise SystemExit(0)", ["SystemExit"]),
    ],
)
def test_a_failure_names_the_document(body, said):
    define(f"if text.endswith(' 1234'):\n    {body}\nreturn text")
    error = run(status=1).stderr
    for part in ["text.txt:1235: --clean-with mine.py:clean failed", "'the river 1234'", *said]:
        assert part in error
    assert not Path("out").exists()


def test_an_objects_exception_names_the_document_too():
    with pytest.raises(DataError, match=r"(?s)text.txt:2: .*'the river 1'. KeyError.*test_clean_with.py"):
        bart_prep.inspect("text.txt", filtering=FilterSettings(clean_with=lambda text: {"der Fluss 0": text}[text]))


@pytest.mark.parametrize(
    ("function", "status", "said"),
    [
        ("mine.py", 2, "takes FILE.py:FUNCTION"),
        ("missing.py:clean", 1, "no file or module missing.py"),
        ("no.such.module:clean", 1, "no file or module no.such.module"),
        ("mine.py:claen", 1, "could not be imported. AttributeError: module 'mine' has no attribute 'claen'"),
        ("broken.py:clean", 1, "SyntaxError"),
        ("asks.py:clean", 1, "EOFError"),
        ("crash.py:clean", 1, "Its process ended with status 3"),
    ],
)
def test_a_function_that_cannot_be_called_is_explained(function, status, said):
    define("return (", file="broken.py")
    define("return input()", file="asks.py")
    define("os._exit(3)", "import os", "crash.py")
    assert said in run(function=function, status=status).stderr and not Path("out").exists()


def test_the_file_is_a_module_that_can_be_pickled_and_that_ends_as_a_script_does():
    before = "import os, pickle\nlog = open(f'log-{os.getpid()}', 'w')\nclass Verdict: pass"
    define("pickle.loads(pickle.dumps(Verdict()))\nprint(text, file=log)\nreturn text", before)
    run()
    assert sorted(line for log in Path().glob("log-*") for line in read_lines(log)) == sorted(LINES)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_the_helper_processes_end_with_the_command_and_a_rerun_finishes(number):
    wait = "while os.path.exists('wait'):\n    open(f'pid-{os.getpid()}', 'w').close()\n    time.sleep(0.05)\n"
    define(wait + CLEAN, "import os, time")
    Path("wait").touch()
    process = subprocess.Popen([*BART_PREP, "run", "text.txt", "-o", "out", "--clean-with", "mine.py:clean"])
    until(lambda: any(Path().glob("pid-*")))
    process.send_signal(number)
    assert process.wait(60) != 0
    Path("wait").unlink()
    [helper] = (Path("/proc", path.name[4:], "cmdline") for path in Path().glob("pid-*"))
    until(lambda: not (helper.exists() and helper.read_bytes()))
    run()
    cli("run", "text.txt", "-o", "fresh", "-v", 270, "--clean-with", "mine.py:clean")
    assert contents(Path("out")) == contents(Path("fresh"))


def test_the_model_card_learns_the_functions_name_and_not_its_folder():
    from bart_prep.model.training_record import TrainingDataSummary

    run(function=f"{os.getcwd()}/mine.py:clean")
    assert TrainingDataSummary.of(Path("out")).cleaning == {"corpus": "--clean-with mine.py:clean"}
