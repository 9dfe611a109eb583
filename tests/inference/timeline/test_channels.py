import numpy as np

from affectmap.audio.signal import SAMPLE_RATE, Segment
from affectmap.inference.segments import SegmentExtractor


def extract_levels(segments, levels):
    """Return each segment's first sample and channel, given both channels' level in each second."""
    frames = np.repeat(np.array(levels, np.float32), SAMPLE_RATE, axis=0)
    extractor = SegmentExtractor(segments, hop=None, channels=True)
    extracted = extractor.feed(frames, SAMPLE_RATE) + extractor.close()
    return [(segment.samples[0], segment.channel) for segment in extracted]


def test_extractor_selects_the_loudest_channel():
    segments = [Segment(0, 1, "utterances"), Segment(1, 2, "utterances")]
    assert extract_levels(segments, [(8, 1), (1, 4)]) == [(8, 1), (4, 2)]


def test_extractor_gives_an_interjection_the_other_channel():
    segments = [Segment(0, 3, "Ann"), Segment(1, 2, "Bo")]
    assert extract_levels(segments, [(64, 1), (64, 16), (64, 1)]) == [(64, 1), (16, 2)]
    assert extract_levels(segments, [(64, 1)] * 3) == [(64, 1), (64, 1)]


def test_extractor_follows_a_channel_name():
    assert extract_levels([Segment(0, 1, "channel 2")], [(8, 1)]) == [(1, 2)]
