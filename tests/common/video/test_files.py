from contextlib import closing

import numpy as np

from baselines.common.vec_env.vec_video_recorder import VideoFile
from tests.support.filming import read_video


def test_colours_survive_and_the_file_appears_when_closed(tmp_path):
    colours = np.uint8([[250, 10, 10], [10, 250, 10], [10, 10, 250]])
    with closing(VideoFile(path := tmp_path / "a.mp4", 30)) as video:
        for colour in colours:
            video.add(np.broadcast_to(colour, (9, 16, 3)))
        assert not path.exists()
    np.testing.assert_allclose(read_video(path)[0][:, 4, 4], colours, atol=8)
    assert list(tmp_path.iterdir()) == [path]


def test_a_huge_frame_is_scaled_down(tmp_path):
    with closing(VideoFile(tmp_path / "a.mp4", 30)) as video:
        video.add(np.zeros((64, 4096, 3), np.uint8))
    assert read_video(tmp_path / "a.mp4")[0].shape == (1, 32, 2048, 3)
