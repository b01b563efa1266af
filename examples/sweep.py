"""A paper's figure: the trade-off that beta gives, at two loads. Run it again and it resumes."""

import fogline

result = fogline.sweep(
    "offloading-paper",
    {"tasks.rate": ["1/s", "8/s"], "placement.beta": [0, 0.2, 0.4, 0.6, 0.8]},
    ["earliest-finish", "adaptive"],
    out="fogline-sweep",
)
print(result.differences.select("tasks.rate", "placement.beta", "mean_delay", "machine_hours"))
print(*result.save_figures("fogline-sweep/figures"), sep="\n")
