import jitviz


def test_every_change_is_recorded_also_after_many_calls_that_were_alike(script):
    path = script("""
        import torch

        model, x = torch.jit.script(torch.nn.ReLU()), torch.ones(2)
        changes = {
            30: lambda: torch.set_grad_enabled(False),
            40: lambda: setattr(torch.backends.cudnn, "benchmark", True),
            50: lambda: x.resize_(3),
            60: lambda: x.requires_grad_(),
        }
        for step in range(70):
            changes.get(step, int)()
            model(x)
        model(x)
    """)
    (run,) = jitviz.replay(path, repeat=0).runs
    seen = [
        (
            c.grad,
            c.cudnn["benchmark"],
            c.inputs[0].shape,
            c.inputs[0].requires_grad,
            c.location.line,
        )
        for c in run.calls
    ]
    assert [call.index for call in run.calls] == list(range(1, 72))
    assert [at for at in range(1, 71) if seen[at] != seen[at - 1]] == [30, 40, 50, 60, 70]
    assert seen[-1] == ("no_grad", True, (3,), True, 13)
