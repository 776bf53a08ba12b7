import pytest

from baselines import bench


def test_files_are_merged_in_order_of_time(tmp_path):
    (tmp_path / "0.0.monitor.csv").write_text('# {"t_start": 100} \nr,l,t\n1.0,1,1.0\n3.0,3,9.0\n4.0,')
    (tmp_path / "0.1.monitor.csv").write_text('# {"t_start": 105} \nr,l,t\n2.0,2,1.0\n')
    (tmp_path / "0.2.monitor.csv").write_text('# {"t_start": 106} \nr,l,t\n')
    results = bench.load_results(tmp_path)
    assert results.to_dict("list") == {"index": [0, 0, 1], "r": [1, 2, 3], "l": [1, 2, 3], "t": [1, 6, 9]}
    assert [header["t_start"] for header in results.headers] == [100, 105, 106]


def test_an_empty_folder_is_refused(tmp_path):
    with pytest.raises(bench.LoadMonitorResultsError, match="folder of one run"):
        bench.load_results(tmp_path)
