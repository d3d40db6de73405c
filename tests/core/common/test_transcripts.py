from missiondeck.common import transcripts
from missiondeck.common.transcripts import TranscriptReader, TranscriptWriter


def read_texts(reader):
    return [entry.text for entry in reader.read_new()]


def test_reader_follows_rotations_without_a_gap_or_a_repeat(tmp_path, monkeypatch):
    monkeypatch.setattr(transcripts, "MAX_FILE_BYTES", 500)
    writer, reader, texts = TranscriptWriter(tmp_path), TranscriptReader(tmp_path), []
    assert reader.read_new() == []
    for index in range(100):
        writer.append_entry("message", str(index))
        if index % 3 == 0:
            texts += read_texts(reader)
    assert texts == [str(index) for index in range(100)]
    assert reader.read_new() == []
    retained = read_texts(TranscriptReader(tmp_path))
    assert 8 <= len(retained) <= 20
    assert retained == texts[-len(retained) :]


def test_incomplete_line_loses_no_other_entry(tmp_path):
    reader = TranscriptReader(tmp_path)
    TranscriptWriter(tmp_path).append_entry("notice", "line\nbreak \ud800")
    with (tmp_path / "transcript.jsonl").open("a") as stream:
        stream.write('{"time": 1.0, "ki')
    assert read_texts(reader) == ["line\nbreak \ud800"]
    TranscriptWriter(tmp_path).append_entry("notice", "next")
    assert read_texts(reader) == ["next"]


def test_long_entry_says_what_it_omits(tmp_path):
    TranscriptWriter(tmp_path).append_entry("output", "x" * (transcripts.MAX_ENTRY_LENGTH + 1234))
    assert "[1,234 characters omitted]" in read_texts(TranscriptReader(tmp_path))[0]
