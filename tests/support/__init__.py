from pathlib import Path

faulty_plugin_file = Path(__file__).with_name("faulty_plugin.py")
