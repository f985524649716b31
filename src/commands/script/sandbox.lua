-- Builds the world that scripts see, and returns the table behind their globals.
-- A thread's scripts share this state, so none may change anything that another could notice.

---@type table<string, table>
local libraries = ...

local error, pcall, rawget, rawset, select = error, pcall, rawget, rawset, select
local setmetatable, type = setmetatable, type

local MAX_INDEX = 2 ^ 24
local FEW_ARGUMENTS = 16
local MAX_ARGUMENT_BYTES = 2 ^ 26

---@type table<table, boolean>
local protected = {}

-- The collector runs whenever the heap has doubled, which without this is every few hundred scripts.
rawset(_G, "ballast", string.rep(" ", 192 * 1024))

-- Lua makes this text after its protection has ended, where a refused allocation would end the
-- process. While a copy exists, it allocates nothing.
rawset(_G, "last_error", "error in error handling")

---@param contents table
---@return table
local function read_only(contents)
  local proxy = setmetatable({}, {
    __index = contents,
    __newindex = function()
      error("Attempt to modify a readonly table", 2)
    end,
    __metatable = false,
  })
  protected[proxy] = true
  return proxy
end

-- Guards a function that would write to its first argument without asking the metatable.
---@param write function
---@return function
local function refusing_protected(write)
  return function(target, ...)
    if protected[target] then
      error("Attempt to modify a readonly table", 2)
    end
    return write(target, ...)
  end
end

-- These loop in C over a range that the script chooses, and `unpack` overflows on a wide one.
local unpack, rep, insert, remove = unpack, string.rep, table.insert, table.remove

rawset(_G, "unpack", function(list, first, last)
  first, last = first or 1, last or #list
  assert(math.abs(first) < MAX_INDEX and math.abs(last) < MAX_INDEX, "too many results to unpack")
  return unpack(list, first, last)
end)
rawset(string, "rep", function(text, times)
  return rep(text, text == "" and 0 or times)
end)
rawset(table, "insert", function(list, ...)
  if select("#", ...) > 1 then
    assert(#list < MAX_INDEX and math.abs((...)) < MAX_INDEX, "position out of bounds")
  end
  return insert(list, ...)
end)
rawset(table, "remove", function(list, ...)
  assert(#list < MAX_INDEX, "position out of bounds")
  return remove(list, ...)
end)

-- A sort can be stopped only while it compares in Lua.
local sort = table.sort

---@param left any
---@param right any
---@return boolean
local function ascending(left, right)
  return left < right
end

rawset(table, "sort", function(list, precedes)
  return sort(list, precedes == nil and ascending or function(left, right)
    return precedes(left, right)
  end)
end)

-- Likewise, a walk can be stopped only while it visits in Lua.
for _, name in ipairs({ "foreach", "foreachi" }) do
  local walk = rawget(table, name)
  rawset(table, name, function(list, visit)
    return walk(list, function(key, value)
      return visit(key, value)
    end)
  end)
end

-- These read each argument in C, and one long string of digits can be passed thousands of times.
local max, min, char, format = math.max, math.min, string.char, string.format

---@return ...
local function weighed(...)
  if select("#", ...) > FEW_ARGUMENTS then
    local bytes = 0
    for _, argument in pairs({ ... }) do
      bytes = bytes + (type(argument) == "string" and #argument or 0)
    end
    assert(bytes <= MAX_ARGUMENT_BYTES, "the arguments are too long")
  end
  return ...
end

rawset(math, "max", function(...)
  return max(weighed(...))
end)
rawset(math, "min", function(...)
  return min(weighed(...))
end)
rawset(string, "char", function(...)
  return char(weighed(...))
end)
rawset(string, "format", function(...)
  return format(weighed(...))
end)

rawset(string, "dump", nil)
rawset(string, "gfind", nil)
rawset(table, "insert", refusing_protected(table.insert))
getmetatable("").__metatable = false

-- `pcall` gives the text of a command's error, where `xpcall` gives its table.
---@param ok boolean
---@return boolean, ...
local function with_error_as_text(ok, ...)
  if not ok and type((...)) == "table" and type(rawget((...), "err")) == "string" then
    return false, rawget((...), "err")
  end
  return ok, ...
end

---@param handler function
---@param ok boolean
---@return boolean, ...
local function handled(handler, ok, ...)
  if ok then
    return true, ...
  end
  return false, handler(...)
end

local redis = libraries.redis
redis.LOG_DEBUG, redis.LOG_VERBOSE, redis.LOG_NOTICE, redis.LOG_WARNING = 0, 1, 2, 3
redis.REDIS_VERSION, redis.REDIS_VERSION_NUM = "8.8.0", 0x080800

-- Scripts written for Redis before 5 ask for what is the only way here.
---@return boolean
function redis.replicate_commands()
  return true
end

local globals = {
  math = read_only(math),
  string = read_only(string),
  table = read_only(table),
  rawset = refusing_protected(rawset),
  pcall = function(...)
    return with_error_as_text(pcall(...))
  end,
  -- The handler runs after the unwinding, since during it no hook could stop the handler.
  xpcall = function(body, handler)
    return handled(handler, pcall(body))
  end,
}
local harmless = [[
  assert error getmetatable ipairs next pairs rawequal rawget select setmetatable
  tonumber tostring type unpack _VERSION
]]
for name in harmless:gmatch("%S+") do
  globals[name] = _G[name]
end
for name, library in pairs(libraries) do
  globals[name] = read_only(library)
end
globals.server = globals.redis
globals._G = read_only(globals)
setmetatable(globals, {
  __index = function(_, name)
    error("Script attempted to access nonexistent global variable '" .. tostring(name) .. "'", 2)
  end,
})
-- Present from the start, so that setting them never resizes the table.
globals.KEYS, globals.ARGV = false, false

return globals
