from fedpoison.cli import app

app(prog_name="fedpoison")
