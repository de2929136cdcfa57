import signal

# Under nohup or in a script's background these are ignored, which the processes that tests start
# and then signal would inherit. A handler that does nothing is not inherited.
for name in ("SIGHUP", "SIGINT", "SIGQUIT"):
    if (number := getattr(signal, name, None)) and signal.getsignal(number) is signal.SIG_IGN:
        signal.signal(number, lambda *_: None)
