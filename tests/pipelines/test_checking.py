import json

import pytest
import yaml

import stoker
from support.files import write

TASK = {"container_spec": {"image_uri": "python", "command": ["python", "train.py"]}}
POOL = {"machine_spec": {"machine_type": "n1-standard-4"}, "replica_count": 1, **TASK}
A100 = {"machine_type": "n1-standard-4", "accelerator_type": "NVIDIA_TESLA_A100", "accelerator_count": 1}


@pytest.mark.parametrize(
    ("params", "rule", "step", "words"),
    [
        ({"pools": []}, "job.invalid", "custom-training-job", "worker_pool_specs: is empty"),
        ({"pools": [TASK]}, "job.invalid", "custom-training-job", "[0].machine_spec.machine_type: is required"),
        ({"pools": [POOL | {"replica_count": 2}]}, "job.invalid", "custom-training-job", "[0].replica_count"),
        ({"pools": [POOL | {"replicas": 1}]}, "job.invalid", "custom-training-job", "did you mean 'replica_count'"),
        ({"pools": [POOL | {"machine_spec": A100}]}, "job.machine", "custom-training-job", "A100"),
        ({"split": {"0": 80}}, "pipeline.traffic", "model-deploy", "sums to 80"),
        ({"split": {"0": 99.5, "1": 0.5}}, "pipeline.traffic", "model-deploy", "whole percentage"),
        ({"saved": "elsewhere/model"}, "pipeline.model", "model-upload", "no earlier step writes"),
        ({"pools": None}, "pipeline.parameter", "pools", "was not given"),
        ({"split": "all"}, "pipeline.parameter", "split", "must be an object"),
        ({"spilt": {}}, "pipeline.parameter", "spilt", "did you mean 'split'"),
    ],
)
def test_one_mistake_gives_one_error(pipelines, params, rule, step, words):
    [error] = pipelines.errors("deploying", **{"pools": [POOL]} | params)
    assert (error.rule, error.subjects[0], words in error.message) == (rule, step, True), error


@pytest.mark.parametrize("name", ["control_flow", "conditions", "chain", "packages", "wrapped", "tune", "job.json"])
def test_sound_pipelines_have_no_error_or_warning(pipelines, name):
    assert [each for each in stoker.check(pipelines[name]).findings if each.severity != "unchecked"] == []


def test_a_model_may_exist_already_or_be_named_in_an_argument(pipelines):
    told = {"container_spec": TASK["container_spec"] | {"args": ["--save=elsewhere"]}}
    assert pipelines.errors("deploying", pools=[POOL | told], saved="elsewhere/model") == ()
    write("elsewhere/model/model.joblib")
    assert pipelines.errors("deploying", pools=[POOL], saved="elsewhere/model") == ()


def test_an_exit_task_alone_is_refused(pipelines, cli):
    [found] = cli.json("run", pipelines["exit_task"], status=1)["findings"]
    assert ("final status" in found["message"], "dsl.ExitHandler" in found["fix"]) == (True, True)
    assert stoker.list_runs() == []


def test_the_fix_names_the_flag_that_takes_what_is_missing(pipelines):
    assert {each.subjects[0]: each.fix for each in pipelines.errors("needy", artifacts="x")} == {
        "artifact_uri": "Give it as --param artifact_uri=VALUE.",
        "artifacts": "Leave it out.",
        "data": "Give it as --input data=PLACE.",
    }


def test_a_components_code_is_read_and_what_cannot_run_is_named_first(pipelines, cli):
    findings = cli.json("run", pipelines["mistakes"], status=1)["findings"]
    assert {(each["rule"], each["subjects"][0]) for each in findings} == {
        ("code.import", "careless"),
        ("code.bucket-path", "careless"),
        ("pipeline.unsupported", "tabular-dataset-create"),
    }
    assert stoker.list_runs() == []


@pytest.mark.parametrize(
    ("asked", "severity", "words"),
    [
        ({"pvcMount": [{"constant": "data", "mountPath": "/data"}]}, "error", "Kubernetes volume"),
        ({"secretAsEnv": [{"keyToEnv": [{"envVar": "TOKEN"}]}]}, "error", "TOKEN"),
        ({"nodeSelector": {"labels": {"a": "b"}}}, "warning", "nodeSelector"),
    ],
)
def test_what_kubernetes_is_asked_for_is_never_passed_over(pipelines, asked, severity, words):
    platform = {"platforms": {"kubernetes": {"deploymentSpec": {"executors": {"exec-say": asked}}}}}
    [found] = stoker.check(write("p.yaml", f"{pipelines['greeting'].read_text()}---\n{json.dumps(platform)}")).findings
    assert (found.severity, words in found.message) == (severity, True)


def test_a_secrets_value_is_no_parameter(pipelines, cli, monkeypatch):
    monkeypatch.setenv("TOKEN", "hunter2hunter2")
    done = cli("run", pipelines["greeting"], "--secret=TOKEN", "--param=text=hunter2hunter2", status=1)
    assert ("secret's value" in done.stderr, "hunter2" in done.stderr) == (True, False)


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("components:", "parts:", 'no field named "parts"'),
        ("name: comp-say", "name: comp-shout", "'comp-shout', which the file does not have"),
        ("executorLabel: exec-say", "executorLabel: exec-shout", "has no executor"),
        ("producerSubtask: say", "producerSubtask: shout", "there is no such step"),
        ("        taskInfo:", "        dependentTasks: [say]\n        taskInfo:", "wait for each other"),
        ("schemaVersion: 2.1.0", "schemaVersion: 2.0.0", "kfp 2"),
        ("root:", "root: [", "not valid YAML"),
        ("root:", "root: " + "[" * 100_000, "nested too deeply"),
    ],
    ids=lambda value: value[:20],
)
def test_a_damaged_file_is_refused_with_the_reason(pipelines, cli, old, new, words):
    write("p.yaml", pipelines["greeting"].read_text().replace(old, new))
    assert words in cli("run", "p.yaml", status=2).stderr


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_everyday_variants_of_the_file_are_read(pipelines, encoding):
    text = pipelines["greeting"].read_text()
    for variant in (text.replace("\n", "\r\n"), json.dumps(yaml.safe_load(text), indent="\t")):
        assert stoker.check(write("pipeline", variant.encode(encoding))).findings == ()
        assert stoker.load_pipeline("pipeline").name == "greeting"


def test_options_of_one_job_are_refused(pipelines, cli):
    assert "--nodes: does not apply" in cli("run", pipelines["greeting"], "--nodes=2", status=2).stderr
    assert "compiled pipeline" in cli("run", "--no-cache", "--", "true", status=2).stderr
