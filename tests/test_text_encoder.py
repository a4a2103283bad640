"""`TextEncoder` on long, foreign and prompted texts, and with its model replaced or out of reach.

The models and texts are synthetic, except in the last test.
"""

import json
import os
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pandas as pd
import pytest
import sentence_transformers
import torch
from click.testing import CliRunner
from huggingface_hub import try_to_load_from_cache
from sentence_transformers import SentenceTransformer
from sklearn.base import clone
from sklearn.compose import ColumnTransformer
from transformers import BertConfig, BertModel, BertTokenizer

from hicem import TextEncoder
from hicem.backbones.text_encoder import describe_text_model, restore_text_encoder
from hicem.cli.main import main
from hicem.naming.phrases import counted_phrases
from hicem.support.downloads import MissingData

WORDS = [f"w{n}" for n in range(60)]


def synthetic_model(folder, seed=0, **settings):
    "A one-layer BERT with random weights, which reads 16 tokens."
    vocabulary = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "query", ":", *WORDS]
    torch.manual_seed(seed)
    shape = dict(hidden_size=16, num_hidden_layers=1, num_attention_heads=2, intermediate_size=16)
    BertModel(BertConfig(vocab_size=len(vocabulary), **shape)).save_pretrained(folder)
    BertTokenizer({word: n for n, word in enumerate(vocabulary)}).save_pretrained(folder)
    network = SentenceTransformer(str(folder), device="cpu", **settings)
    network.max_seq_length = 16
    network.save(str(folder), create_model_card=False)
    return str(folder)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return synthetic_model(tmp_path_factory.mktemp("models") / "bert")


def plainly(model, texts):
    return SentenceTransformer(model, device="cpu").encode(texts, normalize_embeddings=True)


@pytest.mark.parametrize("prompt", ["auto", "query: "])
@pytest.mark.parametrize("length", [13, 14, 15, 29, 50])
def test_every_word_of_a_text_counts(model, length, prompt):
    texts = [" ".join([*WORDS[:n], "w59", *WORDS[n + 1 : length]]) for n in range(length)]
    features = TextEncoder(model, prompt=prompt).transform([" ".join(WORDS[:length]), *texts])
    assert np.linalg.norm(features[1:] - features[0], axis=1).min() > 1e-3


def test_a_long_text_is_the_mean_of_its_pieces_whatever_it_comes_with(model):
    first, second = " ".join(WORDS[:14]), " ".join(WORDS[14:21])
    windows, encoder = plainly(model, [first, second]), TextEncoder(model, device="cpu")
    mean = np.sqrt([14, 7]) @ windows
    together = encoder.transform([second, f"{first} {second}"])
    np.testing.assert_allclose(together, [windows[1], mean / np.linalg.norm(mean)], atol=1e-5)
    np.testing.assert_allclose(encoder.transform([f"{first} {second}"]), together[1:], atol=1e-6)


@pytest.mark.parametrize("gap", ["\n\n", "\r\n\r\n", "\n"])
def test_a_message_is_read_apart_from_a_notice(model, gap):
    notice, message = " ".join(WORDS[:9]), " ".join(WORDS[20:29])
    mean = plainly(model, [notice, message]).sum(0)
    found = TextEncoder(model, device="cpu").transform([notice + gap + message])[0]
    np.testing.assert_allclose(found, mean / np.linalg.norm(mean), atol=1e-5)


def test_a_script_without_spaces_is_read_to_its_end(model):
    texts = [":" * 3 + ":w1" * 30 + end for end in (":w2", ":w3")]
    assert np.ptp(TextEncoder(model).transform(texts), axis=0).max() > 1e-3


def test_unreadable_texts_are_refused_or_if_few_named(model):
    encoder, foreign = TextEncoder(model), [f"退款 账号 {word}" for word in WORDS]
    for fit in (encoder.fit, encoder.fit_transform, encoder.transform):  # it has not been fitted
        with pytest.raises(ValueError, match=r"cannot read 9 of the 69 texts.*paraphrase-multilingual"):
            fit([*WORDS, *foreign[:9]])
    with pytest.warns(UserWarning, match="cannot read 1 of the 61 texts.*退款 账号 w0"):
        encoder.fit_transform([*WORDS, foreign[0]])
    with pytest.warns(UserWarning, match="cannot read"):
        encoder.transform(foreign[:1])


@pytest.mark.filterwarnings("error")
def test_texts_that_differ_where_the_model_is_blind_are_not_fitted(model):
    smileys = [f"w1 w2 w3 w4 {chr(0x1F600 + n)}" for n in range(20)]
    with pytest.raises(ValueError, match="same features"):
        TextEncoder(model).fit_transform(smileys)
    with pytest.raises(ValueError, match="same features"):
        TextEncoder(model, whole=False).fit_transform([" ".join([*WORDS[:20], word]) for word in WORDS])
    with pytest.warns(UserWarning, match="2 of the 62 texts.*same features"):
        TextEncoder(model).fit_transform([*WORDS, *smileys[:2]])
    TextEncoder(model).fit_transform(["w1 w2", "W1  w2 ", "w1 w2", "w3"])


@pytest.mark.parametrize(
    ("name", "prompts", "prefix"),
    [
        ("e5-small-v2", None, "query: "),
        ("both", {"query": "query: ", "document": "w1: "}, "query: "),
        ("tasks", {"query": "query: ", "Clustering": "w2: "}, "w2: "),
        ("search", {"query": "query: "}, ""),
    ],
)
def test_a_model_gets_its_prompt_unless_it_was_stored_without(tmp_path, name, prompts, prefix):
    folder, texts = synthetic_model(tmp_path / name, prompts=prompts), ["w5 w6", " ".join(WORDS)]
    encoder = TextEncoder(name, models=tmp_path, device="cpu")
    np.testing.assert_allclose(encoder.transform(texts[:1]), plainly(folder, [prefix + texts[0]]), atol=1e-6)
    restored = restore_text_encoder(json.loads(json.dumps(describe_text_model(encoder))), tmp_path, "cpu")
    assert np.array_equal(restored.transform(texts), encoder.transform(texts))
    released = restore_text_encoder({"name": name}, tmp_path, "cpu")
    assert np.array_equal(released.transform(texts), plainly(folder, texts))


def test_other_weights_under_the_same_name_are_refused(tmp_path):
    for seed in (0, 1):
        synthetic_model(tmp_path / str(seed) / "bert", seed)
    record = describe_text_model(TextEncoder("bert", models=tmp_path / "0"))
    restore_text_encoder(record, shutil.copytree(tmp_path / "0", tmp_path / "moved"), "cpu")
    with pytest.raises(ValueError, match="other features"):
        restore_text_encoder(record, tmp_path / "1", "cpu")


def test_an_encoder_loads_once_and_again_for_another_model(model, tmp_path, monkeypatch):
    other, loads = synthetic_model(tmp_path, 1), []
    monkeypatch.setattr(
        sentence_transformers,
        "SentenceTransformer",
        lambda place, **options: loads.append(place) or SentenceTransformer(place, **options),
    )
    encoder = TextEncoder(model)
    first = encoder.fit(WORDS).fit_transform(WORDS)
    assert not np.allclose(encoder.set_params(model=other).fit_transform(WORDS), first)
    assert loads == [model, other]


def test_a_failure_to_load_gives_its_cause(model, tmp_path):
    (shutil.copytree(model, tmp_path / "bert") / "model.safetensors").unlink()
    with pytest.raises(MissingData, match=r"model\.safetensors") as failure:
        TextEncoder("bert", models=tmp_path).fit()
    assert "connection" not in str(failure.value)


def test_a_cached_model_is_not_asked_for(model, tmp_path):
    asked, repository = [], tmp_path / "models--sentence-transformers--synthetic"

    class Hub(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_error(403)

        do_HEAD = do_GET

    shutil.copytree(model, repository / "snapshots" / ("0" * 40))
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text("0" * 40)
    names = ["sentence-transformers/synthetic", "synthetic"]
    program = f"import hicem; print(*(hicem.TextEncoder(name).transform(['w1']).shape for name in {names}))"
    with HTTPServer(("127.0.0.1", 0), Hub) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        places = {"HF_HUB_CACHE": str(tmp_path), "HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}"}
        environment = os.environ | places | {"HF_HUB_OFFLINE": "0"}
        done = subprocess.run(
            [sys.executable, "-c", program], env=environment, capture_output=True, text=True
        )
        hub.shutdown()
    assert done.stdout == "(1, 16) (1, 16)\n" and not any("synthetic" in path for path in asked), done.stderr


@pytest.mark.parametrize("column", ["said", ["said"]])
def test_it_is_one_column_of_a_table_transformer(model, column):
    table = pd.DataFrame({"said": WORDS[:3], "age": [1, 2, 3]}, index=[9, 4, 6])
    steps = ColumnTransformer([("text", TextEncoder(model), column)], remainder="passthrough")
    found = clone(steps.set_output(transform="pandas")).fit_transform(table)
    assert found.index.tolist() == [9, 4, 6] and found.shape == (3, 17)
    np.testing.assert_allclose(found.filter(like="text__"), plainly(model, WORDS[:3]), atol=1e-5)
    assert len(TextEncoder(model).get_feature_names_out()) == 16


@pytest.mark.parametrize(
    "word",
    [
        "पासवर्ड",
        "கடவுச்சொல்",
        "كَلِمَة",
        "می\u200cشود",
        "re\u0301sume\u0301",
        "hasn't",
        "doesn\u2019t",
        "wi-fi",
        "3.5",
    ],
)
def test_a_name_is_a_whole_word_as_it_was_written(word):
    texts = [f"I'm sure: '{word}', it's so.", f"I'm {word}.", "sure so", "other"]
    words, scores = counted_phrases(texts, np.eye(2, dtype=bool)[[0, 0, 1, 1]])
    assert np.compress(np.isfinite(scores[0]), words).tolist() == [word]


def test_spellings_of_one_word_count_together():
    texts = ["hasn't card", "HASN\u2019T card", "hasn't", "other"]
    words, scores = counted_phrases(texts, np.eye(2, dtype=bool)[[0, 0, 0, 1]])
    assert np.compress(np.isfinite(scores[0]), words).tolist() == ["hasn't", "card", "hasn't card"]


def test_the_command_refuses_what_it_cannot_read_and_names_its_option(model, tmp_path):
    table = pd.DataFrame({"said": [f"退款 账号 {word}" for word in WORDS], "topic": ["a", "b"] * 30})
    table.to_csv(tmp_path / "t.csv", index=False)
    words = ["fit", tmp_path / "t.csv", "--target", "topic", "--text", "said", "--out", tmp_path / "model"]
    weights = ["--models", os.path.dirname(model), "--text-model", "bert"]
    result = CliRunner().invoke(main, [*map(str, words), *weights])
    assert result.exit_code == 1 and "--text-model sentence-transformers/paraphrase" in result.output
    assert not (tmp_path / "model/model.json").exists()


def test_the_default_model_finds_a_message_after_a_long_notice():
    if not isinstance(try_to_load_from_cache(TextEncoder().model, "model.safetensors"), str):
        pytest.skip("the default text model is not downloaded")
    notice = "Our offices are closed on public holidays, and replies may take longer. " * 25
    messages = ["Refund my order.", "I want my money back.", "The app crashes.", "The program froze."]
    features = TextEncoder().fit_transform([notice + message for message in messages])
    distances = np.linalg.norm(features[:, None] - features, axis=2) + 9 * np.eye(4)
    assert distances.argmin(1).tolist() == [1, 0, 3, 2]
