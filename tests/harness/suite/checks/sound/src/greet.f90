program greet
  print *, "rate 7"
end program
