"""Small inputs that tests and the fault command make for themselves."""

import json
import random
import string
from pathlib import Path

import pyarrow.parquet as pq

EXAMPLES = Path(__file__).parents[1] / "examples"
_SYLLABLES = [consonant + vowel for consonant in "bdfgklmnprstvz" for vowel in "aeiou"]
_CYRILLIC = str.maketrans("abdefgiklmnoprstuvzABDFGKLMNPRSTVZ", "абдефгиклмнопрстувзАБДФГКЛМНПРСТВЗ")
_TOPICS = ("river", "bridge", "market", "harbour", "forest", "castle", "mine", "garden")


def write_lines(file, records):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text("".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records), "utf-8")
    return file


def read_lines(file):
    return [json.loads(line) for line in file.read_text("utf-8").split("\n") if line]


def document(text, *surfaces, id="d", **fields):
    """With a mention at the first place of each surface."""
    mentions = [{"start": text.index(one), "end": text.index(one) + len(one)} for one in surfaces]
    return {"id": id, "text": text, "mentions": mentions, **fields}


def made_up_name(rng):
    return " ".join("".join(rng.choices(_SYLLABLES, k=3)).capitalize() for _ in range(2))


def made_up_places(count, seed=0):
    rng = random.Random(seed)
    names = dict.fromkeys(made_up_name(rng) for _ in range(count * 2))
    return [
        {"id": f"P{number}", "name": name, "description": f"a town with a {rng.choice(_TOPICS)}"}
        for number, name in zip(range(count), names, strict=False)
    ]


def made_up_documents(places, count, seed=0, lang="en", nil_share=0.15):
    rng, documents = random.Random(seed), []
    for number in range(count):
        text, mentions = "", []
        for _ in range(rng.randint(1, 4)):
            place = {"id": "NIL", "name": made_up_name(rng)} if rng.random() < nil_share else rng.choice(places)
            text += f"we saw the {rng.choice(_TOPICS)} of "
            mentions.append({"start": len(text), "end": len(text) + len(place["name"]), "entity": place["id"]})
            text += place["name"] + ". "
        text = text.translate(_CYRILLIC) if lang == "ru" else text
        documents.append({"id": f"{lang}-{seed}-{number}", "lang": lang, "text": text, "mentions": mentions})
    return documents


def tiny_encoder(folder, labels=None):
    """A two-layer BERT with random weights that reads letter by letter; with `labels`, a token classifier."""
    import torch
    import transformers

    letters = sorted(set(string.ascii_letters + string.digits + string.ascii_letters.translate(_CYRILLIC)))
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *string.punctuation, *letters, *_TOPICS, *_SYLLABLES]
    words += [f"##{piece}" for piece in (*letters, *_SYLLABLES)] + list("他在北京大学读书")
    vocabulary = {word: number for number, word in enumerate(dict.fromkeys(words))}
    config = transformers.BertConfig(
        vocab_size=len(vocabulary),
        hidden_size=32,
        num_hidden_layers=2,
        num_attention_heads=2,
        intermediate_size=64,
        max_position_embeddings=128,
        initializer_range=0.1,
        id2label=dict(enumerate(labels or ["O", "B"])),
    )
    torch.manual_seed(0)
    (transformers.BertForTokenClassification if labels else transformers.BertModel)(config).save_pretrained(folder)
    transformers.BertTokenizer(vocab=vocabulary, do_lower_case=False).save_pretrained(folder)
    return folder


def rows(links):
    """Of a folder or a table, in a fixed order."""
    table = pq.read_table(links) if isinstance(links, str | Path) else links
    return sorted(table.to_pylist(), key=lambda row: (row["doc_id"], row["start"], row["end"]))


def answers(links):
    return [(row["doc_id"], row["start"], row["end"], row["entity_id"]) for row in rows(links)]
