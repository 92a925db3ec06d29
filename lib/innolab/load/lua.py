"""A workload as a sysbench script: sysbench's own where it has one, else a translation."""

from collections.abc import Iterator

from innolab.load.interface import Job
from innolab.workloads.expression import Expression
from innolab.workloads.script import Draw, Pause, Statement, Variable

FINISHED = "@finished"

_HELPERS = """
local function quotient(a, b) local whole = math.modf(a / b) return whole end
local function either(a, b) return tonumber(bit.bor(0LL + a, 0LL + b)) end -- plain numbers would be cut to 32 bits
local function random(a, b) return a + math.floor(sysbench.rand.uniform_double() * (b - a + 1)) end
local function random_zipfian(a, b, s)
  local n = b - a + 1
  local area = s == 1 and 1 + math.log(n) or (n ^ (1 - s) - s) / (1 - s)
  while true do
    local u = sysbench.rand.uniform_double() * area
    if u < 1 then return a end
    local x = s == 1 and math.exp(u - 1) or (u * (1 - s) + s) ^ (1 / (1 - s))
    local k = math.floor(x) + 1
    if k <= n and sysbench.rand.uniform_double() < (x / k) ^ s then return a - 1 + k end
  end
end
local function integer(value) return string.format("%d", value) end
ffi.cdef "int nanosleep(const long *, long *);"
local length = ffi.new("long[2]")
local function pause(us)
  length[0], length[1] = math.floor(us / 1e6), us % 1e6 * 1000
  if us > 0 then ffi.C.nanosleep(length, nil) end
end
function thread_init() con = sysbench.sql.driver():connect() end
"""

_SESSION = """
local connect = thread_init
function thread_init() connect() for _, sql in ipairs(session) do con:query(sql) end end
function sysbench.hooks.before_restart_event() con:query("ROLLBACK") end
"""

# Each thread says when its load ended and how often it completed each translated script. Then it waits, so that
# disconnecting is not charged to the queries.
ENDING = f"""
ffi.cdef "int clock_gettime(int, long *); int usleep(unsigned); long write(int, const char *, size_t);"
function thread_done()
  local now = ffi.new("long[2]")
  ffi.C.clock_gettime(1, now)
  local seconds = tonumber(now[0]) + tonumber(now[1]) / 1e9
  local line = string.format("{FINISHED} %.6f %s\\n", seconds, table.concat(completed or {{}}, " "))
  ffi.C.write(1, line, #line)
  ffi.C.usleep(50000 + 100 * sysbench.opt.threads)
end
"""


def source(job: Job, ending: str) -> str:
    body = f"require({quoted(job.sysbench[0])})" if job.sysbench else "\n".join(_translation(job))
    return f'ffi = require("ffi")\n{body}\nlocal session = {{{", ".join(map(quoted, job.session))}}}{_SESSION}{ending}'


def _translation(job: Job) -> Iterator[str]:
    scripts = job.scripts
    yield _HELPERS
    yield f"completed = {{{'0, ' * len(scripts)}}}"
    yield f"local serial = {job.first_serial - job.serial_step}\nfunction event()\nserial = serial + {job.serial_step}"
    yield "local v = {client_id = sysbench.tid, serial = serial + sysbench.tid}"
    yield f"local draw = random(1, {sum(script.weight for script in scripts)})"
    for number, script in enumerate(scripts, 1):
        yield f"draw = draw - {script.weight}\nif draw <= 0 then"
        for step in script.steps:
            if isinstance(step, Pause):
                yield f"pause({_expression(step.microseconds)})"
            elif isinstance(step, Statement):
                yield f"con:query({_sql(step)})"
            elif isinstance(step, Draw):
                raise AssertionError("the plan leaves out such an arm")
            elif step.template is None:
                yield f"v[{quoted(step.name)}] = {_expression(step.expression)}"
            else:
                yield f"v[{quoted(step.name)}] = sysbench.rand.string({quoted(step.template)})"
        yield f"completed[{number}] = completed[{number}] + 1\nreturn\nend"
    yield "end"


def _sql(statement: Statement) -> str:
    def piece(part: str | Variable) -> str:
        if isinstance(part, str):
            return quoted(part)
        value = f"v[{quoted(part.name)}]"
        return f"integer({value})" if part.template is None else f""""'" .. {value} .. "'\""""

    return " .. ".join(map(piece, statement.parts))


def _expression(expression: Expression) -> str:
    operation, operands = expression.operation, [_expression(operand) for operand in expression.operands]
    if not operands:
        return f"v[{quoted(expression.name)}]" if expression.name else f"({expression.value})"
    if operation in ("+", "-", "*"):
        return f"({operands[0]} {operation} {operands[1]})"
    if operation == "random_zipfian":
        operands.append(str(expression.value / 1000))
    function = {"/": "quotient", "%": "math.fmod", "|": "either"}.get(operation, operation)
    return f"{function}({', '.join(operands)})"


def quoted(text: str) -> str:
    return '"' + "".join(chr(b) if 32 <= b < 127 and b not in b'"\\' else f"\\{b:03}" for b in text.encode()) + '"'
