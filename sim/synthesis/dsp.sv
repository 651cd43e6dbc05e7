// A multiplier as a DSP48E1 with no register in use. Its A port has room for a DSP48E2's 27 bits too.
module \$__DSP (A, B, Y);
  parameter A_SIGNED = 0, B_SIGNED = 0, A_WIDTH = 0, B_WIDTH = 0, Y_WIDTH = 0;
  input signed [A_WIDTH-1:0] A;
  input signed [B_WIDTH-1:0] B;
  output [Y_WIDTH-1:0] Y;

  wire [29:0] long_factor = A;
  wire [17:0] short_factor = B;
  wire [47:0] product;
  DSP48E1 #(
      .ACASCREG(0), .ADREG(0), .ALUMODEREG(0), .AREG(0), .BCASCREG(0), .BREG(0), .CARRYINREG(0),
      .CARRYINSELREG(0), .CREG(0), .DREG(0), .INMODEREG(0), .MREG(0), .OPMODEREG(0), .PREG(0),
      .A_INPUT("DIRECT"), .B_INPUT("DIRECT"), .USE_DPORT("FALSE"), .USE_MULT("MULTIPLY"), .USE_SIMD("ONE48")
  ) _TECHMAP_REPLACE_ (
      .A(long_factor), .B(short_factor), .C(48'b0), .D(25'b0), .P(product),
      .ACIN(30'b0), .BCIN(18'b0), .PCIN(48'b0), .CARRYIN(1'b0),
      .ALUMODE(4'b0), .CARRYINSEL(3'b0), .INMODE(5'b0), .OPMODE(7'b101)
  );
  assign Y = product;
endmodule
