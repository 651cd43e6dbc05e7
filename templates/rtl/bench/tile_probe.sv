// Counts a tile's firings, and the cycles from its first to its last.
module tile_probe (
    input logic clk,
    input logic rst,
    input logic firing
);

  logic [31:0] firings  /*verilator public_flat_rd*/, span  /*verilator public_flat_rd*/;
  logic [31:0] since_first;
  always_ff @(posedge clk)
    if (rst) {firings, span, since_first} <= '0;
    else begin
      if (firing || firings != 0) since_first <= since_first + 1;
      if (firing) {firings, span} <= {firings + 1, since_first + 1};
    end

endmodule
