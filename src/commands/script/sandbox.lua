-- Builds the world that scripts see, and returns the functions that run one.
-- A thread's scripts share this state, so none may change anything that another could notice.

---@type { redis: table, cjson: table, is_stopped: fun(): boolean }
local host = ...

local error, pcall, rawset, select, setmetatable, type = error, pcall, rawset, select, setmetatable, type
local is_stopped = host.is_stopped

local MAX_INDEX = 2 ^ 24

---@type table<table, boolean>
local protected = {}

-- The collector runs whenever the heap has doubled, which without this is every few hundred scripts.
rawset(_G, "ballast", string.rep(" ", 192 * 1024))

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
rawset(string, "dump", nil)
rawset(string, "gfind", nil)
rawset(table, "insert", refusing_protected(table.insert))
getmetatable("").__metatable = false

-- A script that is being stopped must not be able to catch that.
---@param ok boolean
---@return boolean, ...
local function unless_stopped(ok, ...)
  if not ok and is_stopped() then
    error("the script was stopped", 0)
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

local redis = host.redis
local call = redis.pcall

---@return any
function redis.call(...)
  local reply = call(...)
  -- Comparing with a filter's answers first spares most replies a call.
  if reply ~= 1 and reply ~= 0 and type(reply) == "table" and reply.err then
    error(reply)
  end
  return reply
end

---@param text string
---@return table
function redis.status_reply(text)
  return { ok = text }
end

---@param text string
---@return table
function redis.error_reply(text)
  return { err = text }
end

-- Scripts written for Redis before 5 ask for what is the only way here.
---@return boolean
function redis.replicate_commands()
  return true
end

local globals = {
  redis = read_only(redis),
  cjson = read_only(host.cjson),
  math = read_only(math),
  string = read_only(string),
  table = read_only(table),
  rawset = refusing_protected(rawset),
  pcall = function(...)
    return unless_stopped(pcall(...))
  end,
  -- The handler runs after the unwinding, since during it no hook could stop the handler.
  xpcall = function(body, handler)
    return handled(handler, unless_stopped(pcall(body)))
  end,
}
local harmless = [[
  assert error getmetatable ipairs next pairs rawequal rawget select setmetatable
  tonumber tostring type unpack _VERSION
]]
for name in harmless:gmatch("%S+") do
  globals[name] = _G[name]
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

---@param script function
---@param keys string[]
---@param arguments string[]
---@return boolean, any
local function run(script, keys, arguments)
  globals.KEYS, globals.ARGV = keys, arguments
  local ok, result = pcall(script)
  globals.KEYS, globals.ARGV = false, false
  return ok, result
end

---@param script function
---@param key string
---@return boolean, any
local function run_with_one_key(script, key, ...)
  return run(script, { key }, { ... })
end

return globals._G, run, run_with_one_key
