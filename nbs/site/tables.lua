-- Sets Markdown tables for the web: columns as wide as their text needs, numbers on one line,
-- "[1]" as a footnote mark, and a frame that scrolls where the screen is too narrow.

local CLASSES = {
  ["^supported$"] = "passed",
  ["^contradicted$"] = "failed",
  ["^FAIL "] = "failed",
  ["^not run"] = "absent",
  ["^not tested here$"] = "absent",
  ["^as %a+$"] = "recipe",
}

local function footnote_marks(words)
  for place = #words, 1, -1 do
    local number = words[place].t == "Str" and words[place].text:match("^%[(%d+)%]$")
    if number then
      words[place] = pandoc.Superscript(number)
      if place > 1 and words[place - 1].t == "Space" then
        words[place - 1] = pandoc.Str("\u{202F}") -- which keeps the mark on its word's line
      end
    end
  end
  return words
end

local function set_row(row)
  row.cells[1].classes:insert("key")
  for _, cell in ipairs(row.cells) do
    local text = pandoc.utils.stringify(cell.contents)
    local length = utf8.len(text)
    if length <= 24 then
      local is_number = text:match("^[^%a]*%d") or text:find("±")
      cell.classes:insert(is_number and "number" or "short")
    elseif length > 60 then
      cell.classes:insert("long")
    end
    if text == "reported" then
      row.classes:insert("reported")
    end
    for pattern, class in pairs(CLASSES) do
      if text:match(pattern) then
        cell.classes:insert(class)
      end
    end
  end
end

local function set_table(tbl)
  for _, column in ipairs(tbl.colspecs) do
    column[2] = nil
  end
  for _, row in ipairs(tbl.head.rows) do
    row.cells[1].classes:insert("key")
  end
  for _, body in ipairs(tbl.bodies) do
    for _, row in ipairs(body.body) do
      set_row(row)
    end
  end
  local head = tbl.head.rows[1]
  if head and head.cells[2] and pandoc.utils.stringify(head.cells[2].contents) == "Source" then
    head.cells[2].classes:insert("source") -- it stays in view, with the method
    for _, row in ipairs(tbl.bodies[1].body) do
      row.cells[2].classes:insert("source")
    end
  end
  local rows = tbl.bodies[1] and #tbl.bodies[1].body or 0
  if rows <= 70 then
    return pandoc.Div(tbl, { class = "table-frame" })
  end
  local hint = pandoc.Div(pandoc.Plain("Scroll the table for all " .. rows .. " rows."), { class = "small-print" })
  return { hint, pandoc.Div(tbl, { class = "table-frame tall" }) }
end

-- In a computed table, a first cell that is blank or repeats the one above continues it.
local function merge_first_column(tbl)
  for _, body in ipairs(tbl.bodies) do
    local first
    for _, row in ipairs(body.body) do
      local text = pandoc.utils.stringify(row.cells[1].contents)
      if first and (text == "" or text == pandoc.utils.stringify(first.contents)) then
        first.row_span = first.row_span + 1
        row.cells:remove(1)
      else
        first = row.cells[1]
      end
    end
  end
  return tbl
end

local function set_output(div)
  if div.classes:includes("cell-output") then
    return div:walk({ Inlines = footnote_marks, Table = merge_first_column })
  end
end

return { { Table = set_table }, { Div = set_output } }
