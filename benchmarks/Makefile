# Every figure in docs/benchmarks*.md. Run from the repository's root, on an otherwise idle machine:
# `make bench` for all, or `make -f benchmarks/Makefile tables` for one page.

DATA ?= ../shared/data
PYTHON ?= python$(shell cat .python-version)
PYTHONS ?= python3.14 python3.15
SEEDS := 0 1 2 3 4 5 6 7 8 9

OURS := .venv/bin/python -m
ECONML := .venv-econml/bin/python
PEERS := .venv-peers/bin/python -m

.PHONY: all tables rules tasks learning studies delivery commands package
.NOTPARALLEL:

all: tables rules tasks learning studies delivery commands package

# EconML needs older versions of some of our dependencies, so it runs in a process of its own.
.venv-econml/installed: benchmarks/econml.txt benchmarks/data.txt
	$(PYTHON) -m venv .venv-econml
	.venv-econml/bin/pip install --quiet --requirement $<
	.venv-econml/bin/pip install --quiet --no-deps --requirement benchmarks/data.txt
	touch $@

.venv-peers/installed: benchmarks/peers.txt pyproject.toml
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/pip install --quiet --requirement $< --editable ".[all]"
	touch $@

tables: .venv-econml/installed .venv-peers/installed
	$(PEERS) benchmarks.tables.speed
	$(OURS) benchmarks.tables.scale
	$(OURS) benchmarks.tables.fronts
	$(OURS) benchmarks.tables.regret $(ECONML) --log .venv-econml/regret.jsonl
	$(OURS) benchmarks.tables.dead_ends $(ECONML)
	$(OURS) benchmarks.tables.trust
	for measure in verdicts placebos limits seeds; do $(OURS) benchmarks.tables.damaged $$measure $(DATA)/decisions; done
	$(OURS) benchmarks.tables.effects $(ECONML) --seeds 3
	$(OURS) benchmarks.tables.effects $(ECONML) --mail $(DATA)/decisions/hillstrom_email.csv.gz
	$(OURS) benchmarks.tables.public $(DATA)/decisions

rules: .venv-econml/installed
	$(OURS) benchmarks.rules.gain_kept --econml $(ECONML)
	$(OURS) benchmarks.rules.speed
	$(OURS) benchmarks.rules.cartpole
	$(OURS) benchmarks.rules.synthetic --methods rhea
	$(OURS) benchmarks.rules.synthetic --methods alone --trials 5
	$(OURS) benchmarks.rules.experts --presets paper
	$(OURS) benchmarks.rules.experts --presets default --seeds 1

tasks: .venv-peers/installed
	$(PEERS) benchmarks.tasks.speed steps
	$(PEERS) benchmarks.tasks.speed breeding
	$(PEERS) benchmarks.tasks.solving CartPole-v1 LunarLander-v3 dpnv-3000 dpnv snake castle xor
	$(PEERS) benchmarks.tasks.startup
	for command in evolve learn; do $(OURS) benchmarks.tasks.truth $$command 200 || exit; done
	for part in table dpnv snake castle; do $(PEERS) benchmarks.tasks.table_one $$part || exit; done

learning: .venv-peers/installed
	for task in cartpole pendulum sine flappy; do \
		for method in learn direct-1; do $(OURS) benchmarks.learning.ours $$task $$method $(SEEDS) || exit; done; \
		$(PEERS) benchmarks.learning.peers $$task ppo $(SEEDS) || exit; \
	done
	for task in cartpole pendulum; do $(OURS) benchmarks.learning.ours $$task return 0 1 2 || exit; done
	for task in sine flappy; do $(OURS) benchmarks.learning.ours $$task direct-3 $(SEEDS) || exit; done
	$(OURS) benchmarks.learning.ours sine direct-10 $(SEEDS)
	for task in cartpole flappy; do $(PEERS) benchmarks.learning.peers $$task dqn $(SEEDS) || exit; done
	$(OURS) benchmarks.learning.effects
	$(PEERS) benchmarks.learning.tables
	$(OURS) benchmarks.learning.updating 10 choice amount
	$(OURS) benchmarks.learning.updating 3 "choice, no effect" "amount, no effect"

studies:
	for part in backtest omicron india measures fronts; do $(OURS) benchmarks.studies.covid $(DATA)/covid $$part || exit; done
	$(OURS) benchmarks.studies.landuse fronts
	$(OURS) benchmarks.studies.landuse calibration $(DATA)/landuse
	for part in rollouts covid paper; do $(OURS) benchmarks.studies.speed $$part $(DATA)/covid || exit; done
	$(OURS) benchmarks.studies.speed landuse

delivery:
	$(OURS) benchmarks.delivery.pages
	$(OURS) benchmarks.delivery.exports choice mixed required mixture

commands:
	$(OURS) benchmarks.commands.sweep
	$(OURS) benchmarks.commands.crashes
	$(OURS) benchmarks.commands.cluster

package:
	$(OURS) benchmarks.package $(PYTHONS)
