from pathlib import Path

faulty_plugin_file = Path(__file__).with_name("faulty_plugin.py")
search_plugin_file = Path(__file__).with_name("search_plugin.py")
probe_plugin_file = Path(__file__).with_name("probe_plugin.py")
logical_gpus_file = Path(__file__).with_name("logical_gpus.py")
