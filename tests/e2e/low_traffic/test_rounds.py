"""Plain DDP under --low-traffic: whose work the weights hold, and when."""

import re
import signal

import pytest

from support.low_traffic import are_equal, python_env, rounds_in, run, shown, start, write_pushes

pytestmark = pytest.mark.torch


def holds(show, *steps):
    """Within what four bits leave unsent."""
    return show["work"] == pytest.approx(steps, abs=0.1)


def test_unequal_nodes_count_by_their_ranks_and_end_with_the_same_bits(dtrain, nodes):
    loop = """
        wrap(Rows())
        for step in range(23):
            train()
            show(f"step {step}")
        dist.destroy_process_group()
        show("end")
    """
    write_pushes(dtrain, loop)
    said = run(nodes, "--mesh", "on", "--sync-every", 5, "train.py", workers=(2, 1, 1))
    assert are_equal(shown(said, "end"), ranks=4) and holds(shown(said, "end")[0], *[23] * 4)
    assert all(are_equal(shown(said, f"step {step}")[:2], ranks=2) for step in range(23))
    # Between rounds a node is alone: its own ranks push it twice as hard, and the others not.
    assert holds(shown(said, "step 3")[0], 8, 8, 0, 0)
    assert rounds_in(said) in (5, 6) and "still waits" not in said


def test_a_save_or_an_evaluation_on_rank_0_alone_holds_all_work_so_far(dtrain, nodes):
    loop = """
        wrap(Rows())
        train(7)
        if RANK == 0:
            model.eval()
            show("evaluated")
            model.train()
        dist.barrier()
        train(6)
        if RANK == 0:
            torch.save(model.state_dict(), "middle.pt")
            show("saved")
        dist.barrier()
        train(8)
        show("trained")
        if RANK == 0:
            import time
            while not os.path.exists("left"):
                time.sleep(0.01)
            torch.save(model, "last.pt")
            show("last")
        elif NODE == 1:
            open("left", "w").close()
    """
    write_pushes(dtrain, loop)
    said = run(nodes, "--sync-every", 1000, "train.py", workers=(2, 1))
    assert holds(shown(said, "evaluated")[0], 7, 7, 7)
    assert holds(shown(said, "saved")[0], 13, 13, 13)
    assert are_equal(shown(said, "trained")[:2], ranks=2)
    assert holds(shown(said, "last")[0], 21, 21, 21)


def test_the_last_step_counts_when_a_nodes_first_rank_is_the_slowest_to_take_it(dtrain, nodes):
    loop = """
        import time
        wrap(Rows())
        train(7)
        optimizer.zero_grad()
        ddp().backward()
        time.sleep(1 if RANK == 0 else 0)
        optimizer.step()
        dist.destroy_process_group()
        show("end")
    """
    write_pushes(dtrain, loop)
    ends = shown(run(nodes, "--sync-every", 1000, "train.py", workers=(2, 1)), "end")
    assert are_equal(ends, ranks=3) and holds(ends[0], 8, 8, 8)


def test_ranks_that_each_evaluate_see_the_same_weights_however_often_and_late(dtrain, nodes):
    loop = """
        import time
        wrap(Rows())
        for epoch in range(8):
            train(2)
            if RANK == 0 and epoch == 4:
                time.sleep(3)  # for which the other must wait, though this one looks idle
            train(1)
            model.eval()
            show(f"epoch {epoch}")
            torch.save(model.state_dict(), f"{RANK}.pt")
            show(f"epoch {epoch}")
            model.train()
    """
    write_pushes(dtrain, loop)
    said = run(nodes, "--sync-every", 50, "train.py")
    assert all(are_equal(shown(said, f"epoch {epoch}"), ranks=4) for epoch in range(8))


def test_a_save_in_a_handler_of_term_has_the_work_of_the_ranks_that_just_exit(dtrain):
    loop = """
        import signal, sys, time

        def leave(*_):
            if RANK == 0:
                torch.save(model.state_dict(), "last.pt")
                show("saved")
            sys.exit()

        signal.signal(signal.SIGTERM, leave)
        wrap(Rows())
        train(19)
        ddp()
        print("in a step")
        time.sleep(600)
    """
    write_pushes(dtrain, loop)
    dtrain.env.update(python_env())
    dtrain.rent_local(2)
    dtrain("deploy", "--check", "off", "--low-traffic", "--sync-every", 50, "--script", "train.py")
    dtrain.wait_for_log("in a step", times=2)
    dtrain("stop")
    log = dtrain("logs").stdout
    assert holds(shown(log, "saved")[0], 19, 19) and "only up to the last round" not in log


def test_steps_go_on_while_a_round_is_under_way_and_wait_once_it_is_overdue(dtrain, nodes):
    loop = """
        import time
        wrap(Rows())
        train(3)
        while RANK == 1 and not os.path.exists("go"):
            time.sleep(0.01)
        for step in range(4, 31):
            train()
            print(f"rank {RANK} has done {step}.")
        model.state_dict()
        show("end")
    """
    write_pushes(dtrain, loop)
    first, second = start(nodes, "--sync-every", 10, "train.py", env=python_env())
    first.wait_to_say("rank 0 has done 20")
    assert "has done 21" not in first.said() and "has done" not in second.said()
    dtrain.write("go", "")
    ends = shown(first.finish() + second.finish(), "end")
    assert are_equal(ends, ranks=2) and holds(ends[0], 30, 30)


def test_a_script_that_reads_its_weights_at_every_step_gets_no_more_rounds(dtrain, nodes):
    loop = """
        import copy
        wrap(Rows())
        average = copy.deepcopy(ddp).eval()
        for _ in range(40):
            train()
            average.load_state_dict(ddp.state_dict())
            with torch.no_grad():
                ddp()
    """
    write_pushes(dtrain, loop)
    assert rounds_in(run(nodes, "--sync-every", 10, "train.py")) <= 7


def test_weights_that_are_put_in_for_a_while_are_neither_sent_nor_changed(dtrain, nodes):
    loop = """
        wrap(Rows())
        train(10)
        if RANK == 0:
            own = model.rows.detach().clone()
            model.rows.data.fill_(500)
            dist.barrier()
            model.eval()
            torch.save(model.state_dict(), "average.pt")
            show("foreign")
            dist.barrier()
            model.rows.data.copy_(own)
        else:
            dist.barrier()
            model.state_dict()
            show("meanwhile")
            dist.barrier()
        train(5)
        dist.destroy_process_group()
        show("end")
    """
    write_pushes(dtrain, loop)
    said = run(nodes, "--sync-every", 1000, "train.py")
    assert holds(shown(said, "foreign")[0], 1000, 1000)
    assert holds(shown(said, "meanwhile")[0], 0, 10)
    assert are_equal(shown(said, "end"), ranks=2) and holds(shown(said, "end")[0], 15, 15)


def test_weights_that_are_loaded_after_wrapping_or_midway_are_taken_as_they_are(dtrain, nodes):
    loop = """
        wrap(Rows())
        model.load_state_dict({"rows": torch.full((2, 64), 50.0)})
        train(12)
        model.state_dict()
        show("first")
        train(2)
        while RANK == 1 and not os.path.exists("went-on"):  # its late load must undo nothing
            os.sched_yield()
        model.load_state_dict({"rows": torch.linspace(0, 1000, 64).expand(2, 64)})
        train(2)
        open("went-on", "w").close()
        train(1)
        dist.destroy_process_group()
        show("end")
        print("error", (model.rows[0] - torch.linspace(1.5, 1001.5, 64)).abs().max().item())
    """
    write_pushes(dtrain, loop)
    said = run(nodes, "--sync-every", 5, "train.py")
    assert holds(shown(said, "first")[0], 112, 112) and are_equal(shown(said, "end"), ranks=2)
    assert max(map(float, re.findall(r"error (\S+)", said))) < 0.05


def test_a_change_that_is_not_finite_is_left_out_everywhere_and_three_end_the_job(dtrain, nodes):
    loop = """
        wrap(Rows())
        optimizer = torch.optim.SGD(model.parameters(), lr=1, momentum=1e-9)
        train(4)
        train(push=float("nan") if RANK == 1 else 1)
        model.state_dict()
        train(10)
        model.state_dict()
        show("healed")
        train(100, push=float("inf") if RANK == 1 else 1)
    """
    write_pushes(dtrain, loop)
    said = run(nodes, "--sync-every", 10, "train.py", code=1)
    assert are_equal(shown(said, "healed"), ranks=2) and holds(shown(said, "healed")[0], 15, 10)
    assert "node 1's weights were not finite in round 1, so every node has left" in said
    assert "node 1's weights were not finite in 3 rounds in a row" in said


def test_only_the_weights_that_differ_are_sent_at_the_start(dtrain, nodes):
    loop = """
        torch.manual_seed(0)
        module = Rows()
        module.frozen = nn.Parameter(torch.rand(1 << 20), requires_grad=False)
        module.own = nn.Parameter(torch.rand(1000).bfloat16() + RANK, requires_grad=False)
        module.register_buffer("count", torch.tensor(RANK))
        module.rows.data += 7 * RANK
        wrap(module)
        show("start")
        train(3)
    """
    write_pushes(dtrain, loop)
    said = run(nodes, "--mesh", "on", "train.py", workers=(1, 2))
    assert are_equal(shown(said, "start"), ranks=3) and holds(shown(said, "start")[2], 0, 0, 0)
    assert sum(box.carried() for box in nodes.boxes) < 1 << 20


def test_batch_norm_tied_weights_and_other_layouts_and_types_end_equal(dtrain, nodes):
    loop = """
        class Mixed(Rows):
            def __init__(self):
                super().__init__()
                self.convolution = nn.Conv2d(3, 5, 3).to(memory_format=torch.channels_last)
                self.norm = nn.BatchNorm1d(1, momentum=1.0)
                self.first, self.second = nn.Linear(600, 600), nn.Linear(600, 600)
                self.second.weight = self.first.weight
                self.short = nn.Parameter(torch.ones(3).bfloat16())
                self.scalar = nn.Parameter(torch.tensor(1.0))
                self.phase = nn.Parameter(torch.ones(5, dtype=torch.complex64))
                self.unused = nn.Parameter(torch.ones(70))

            def forward(self, push):
                parts = [
                    self.convolution(torch.rand(1, 3, 4, 4)),
                    self.norm(torch.tensor([[-1.0], [1.0]]) + 10 * RANK),
                    self.second(self.first(torch.rand(600))),
                    self.short * self.scalar,
                    self.phase.abs(),
                ]
                return super().forward(push) + sum(part.square().mean() for part in parts) / 100

        torch.manual_seed(RANK)
        wrap(Mixed(), find_unused_parameters=True)
        before = {name: each.detach().clone() for name, each in model.named_parameters()}
        train(9)
        dist.destroy_process_group()
        show("end")
        same = [name for name, each in model.named_parameters() if each.equal(before[name])]
        print("unchanged:", same, "mean:", model.norm.running_mean.item())
    """
    write_pushes(dtrain, loop)
    said = run(nodes, "--sync-every", 4, "train.py")
    assert are_equal(shown(said, "end"), ranks=2) and holds(shown(said, "end")[0], 9, 9)
    assert said.count("unchanged: ['unused'] mean: 5.0") == 2


def test_an_overflow_on_one_node_and_accumulation_keep_the_nodes_in_step(dtrain, nodes):
    loop = """
        wrap(Rows())
        scaler = torch.amp.GradScaler("cpu")
        for step in range(20):
            optimizer.zero_grad()
            with ddp.no_sync():
                scaler.scale(ddp(0.25)).backward()
            scaler.scale(ddp(0.25)).backward()
            scaler.scale(ddp(float("inf") if RANK == 1 and step % 4 == 0 else 0.5)).backward()
            scaler.step(optimizer)
            scaler.update()
            dist.all_reduce(torch.ones(1))
        dist.destroy_process_group()
        show("end")
    """
    write_pushes(dtrain, loop)
    said = run(nodes, "--sync-every", 2, "train.py")
    assert are_equal(shown(said, "end"), ranks=2) and holds(shown(said, "end")[0], 20, 15)
    assert rounds_in(said) == 10
    assert re.search(r"each step still waits for every node, in all_reduce at train.py:\d+", said)


@pytest.mark.parametrize("skipper", [0, 1])
def test_a_node_that_skips_steps_by_itself_holds_up_no_save_and_no_end(dtrain, nodes, skipper):
    loop = f"""
        wrap(Rows())
        for step in range(22):
            if step == 12:
                if RANK == 0:
                    torch.save(model.state_dict(), "middle.pt")
                    show("saved")
                dist.barrier()
            optimizer.zero_grad()
            ddp().backward()
            if RANK != {skipper} or step not in (3, 4):
                optimizer.step()
        dist.barrier()
        dist.destroy_process_group()
        show("end")
    """
    write_pushes(dtrain, loop)
    said = run(nodes, "--sync-every", 7, "train.py")
    (saved,), ends = shown(said, "saved"), shown(said, "end")
    assert saved["work"][skipper] == pytest.approx(10, abs=0.1) and saved["work"][1 - skipper] > 9.9
    assert are_equal(ends, ranks=2) and holds(ends[0], *([20, 22] if skipper == 0 else [22, 20]))
    assert "only up to the last round" not in said


def test_rounds_grow_from_one_step_but_not_again_after_a_resume_on_more_nodes(dtrain, nodes):
    loop = """
        model = nn.Linear(8, 1)
        optimizer = torch.optim.Adam(model.parameters())
        if os.path.exists("last.pt"):
            for part, state in zip((model, optimizer), torch.load("last.pt")):
                part.load_state_dict(state)
        ddp = nn.parallel.DistributedDataParallel(model)
        for _ in range(int(os.environ["STEPS"])):
            ddp(torch.rand(8)).square().backward()
            optimizer.step()
            optimizer.zero_grad()
        if RANK == 0:
            torch.save([model.state_dict(), optimizer.state_dict()], "last.pt")
    """
    write_pushes(dtrain, loop)
    assert 90 <= rounds_in(run(nodes, "train.py", env=python_env() | {"STEPS": "2500"})) <= 245
    resumed = run(nodes, "train.py", workers=(1, 1, 1), env=python_env() | {"STEPS": "100"})
    assert 2 <= rounds_in(resumed) <= 5


def test_two_models_each_have_their_rounds(dtrain, nodes):
    loop = """
        wrap(Rows())
        first = model, ddp, optimizer
        wrap(Rows())
        second = model, ddp, optimizer
        for _ in range(11):
            for push, (model, ddp, optimizer) in enumerate([first, second], start=1):
                train(push=push)
        ddp = nn.parallel.DistributedDataParallel(model)
        train(2)
        dist.destroy_process_group()
        show("second")
        model = first[0]
        show("first")
    """
    write_pushes(dtrain, loop)
    said = run(nodes, "--sync-every", 4, "train.py")
    assert are_equal(shown(said, "first"), ranks=2) and holds(shown(said, "first")[0], 11, 11)
    assert are_equal(shown(said, "second"), ranks=2) and holds(shown(said, "second")[0], 24, 24)


def test_a_save_does_not_hang_for_a_node_that_is_frozen(dtrain, nodes):
    loop = """
        import signal, sys, time

        def save(*_):
            torch.save(model.state_dict(), "last.pt")
            show("saved")
            sys.exit()

        wrap(Rows())
        train(8)
        dist.barrier()
        if RANK == 1:
            os.kill(os.getpid(), signal.SIGSTOP)
        signal.signal(signal.SIGTERM, save)
        print("ready")
        time.sleep(600)
    """
    write_pushes(dtrain, loop)
    first, _ = start(nodes, "--sync-every", 1000, "train.py")
    first.wait_to_say("ready")
    first.send_signal(signal.SIGTERM)
    first.wait_to_say("shown")
    assert holds(shown(first.said(), "saved")[0], 16, 0)
    first.wait_to_say("only up to the last round: no answer from node 1")


@pytest.mark.parametrize("fault", ["raise OSError('no data')", "raise SystemExit(1)"])
def test_a_rank_that_fails_is_named_at_once(dtrain, nodes, fault):
    loop = f"""
        wrap(Rows())
        train(7)
        if RANK == 1:
            {fault}
        train(10**9)
    """
    write_pushes(dtrain, loop)
    said = run(nodes, "--sync-every", 5, "train.py", workers=(1, 2), code=1)
    assert "rank 1 on node 1 exited with code 1" in said


def test_a_workers_memory_grows_neither_with_the_rounds_nor_with_holes_in_its_heap(dtrain, nodes):
    loop = """
        class Heavy(Rows):
            def __init__(self):
                super().__init__()
                self.layers = nn.ModuleList(nn.Linear(1000, 1000) for _ in range(4))

            def forward(self, push):
                outputs = [layer(torch.randn(1, 1000)) for layer in self.layers]
                return super().forward(push) + 1e-3 * torch.cat(outputs).square().mean()

        def resident_mib():
            return int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGESIZE") >> 20

        wrap(Heavy())
        train(10)
        early = resident_mib()
        train(100)
        pins = [bytes([1]) * 100_000 for _ in range(3000)][::100]  # 300 MB, all but 3 of them holes
        torch.ones(16 << 20)  # a new peak, in case a round ended before they were holes
        train(3)
        print("grew by", resident_mib() - early)
    """
    write_pushes(dtrain, loop)
    said = run(nodes, "--sync-every", 1, "train.py")
    growths_mib = [int(each) for each in re.findall(r"grew by (-?\d+)", said)]
    assert rounds_in(said) > 100 and len(growths_mib) == 2 and max(growths_mib) < 100
