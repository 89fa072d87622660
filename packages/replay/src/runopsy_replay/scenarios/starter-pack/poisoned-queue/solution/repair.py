from pathlib import Path

worker = Path("worker.py")
worker.write_text(worker.read_text().replace("            break\n", ""))
